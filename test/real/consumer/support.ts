import { Effect } from "effect"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { createInterface } from "node:readline"
import { type JavaPeerOptions, startJavaPeer } from "../support/index.ts"

export const javaPeer = (options: JavaPeerOptions) =>
  Effect.acquireRelease(
    Effect.promise(() => startJavaPeer(options)),
    (peer) => Effect.promise(peer.stop),
  )

/** A member in a process of its own, which prints `got BODY` for each message. */
export const memberProcess = Effect.fnUntraced(function* (
  file: string,
  args: ReadonlyArray<string>,
  env = process.env,
) {
  const child = spawn(file, args, { env, stdio: ["pipe", "pipe", "inherit"] })
  const closed = once(child, "close")
  const bodies: Array<string> = []
  createInterface({ input: child.stdout }).on("line", (line) => line.startsWith("got ") && bodies.push(line.slice(4)))
  const kill = Effect.promise(() => {
    child.kill("SIGKILL")
    return closed
  })
  yield* Effect.addFinalizer(() => kill)
  return { bodies, kill }
})
