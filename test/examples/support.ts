import { Effect } from "effect"
import { FakeCluster } from "effect-rocketmq/testing"
import { spawn } from "node:child_process"
import { once } from "node:events"

/** Repeats a look until it passes. The test's timeout ends a wait that never does. */
export const until = <A, E, R>(look: Effect.Effect<A, E, R>, passes: (value: A) => boolean) =>
  Effect.repeat(Effect.delay(look, 20), { until: passes })

/** Runs an example as its own process, on the test's cluster over TCP. */
export const start = Effect.fnUntraced(function* (name: string, env: NodeJS.ProcessEnv = {}) {
  const nameServers = env.ROCKETMQ_NAMESRV_ADDR ?? (yield* (yield* FakeCluster).listen({ port: 0 })).nameServers
  const child = spawn(process.execPath, ["--import", "tsx", `examples/${name}.ts`], {
    env: { ...process.env, ROCKETMQ_NAMESRV_ADDR: nameServers, ...env },
    stdio: ["ignore", "pipe", "inherit"],
  })
  yield* Effect.addFinalizer(() => Effect.sync(() => child.kill("SIGKILL")))
  const closed = once(child, "close")
  let printed = ""
  child.stdout.on("data", (chunk) => (printed += chunk))
  const output = Effect.sync(() => printed)
  return {
    child,
    output,
    printed: (pattern: RegExp) =>
      Effect.map(
        until(output, (text) => pattern.test(text)),
        (text) => pattern.exec(text)!,
      ),
    exitCode: Effect.promise(async () => (await closed)[0]),
  }
})
