import { spawn, spawnSync } from "node:child_process"
import { constants } from "node:os"

/** Runs a command on this terminal, passes signals on to it, and gives its exit code. */
export const runAttached = (command: ReadonlyArray<string>, env: NodeJS.ProcessEnv = {}): Promise<number> =>
  new Promise((resolve, reject) => {
    const [file = "", ...args] = command
    const child = spawn(file, args, { stdio: "inherit", env: { ...process.env, ...env } })
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
      process.prependListener(signal, () => child.kill(signal))
    }
    child.once("error", reject)
    child.once("exit", (code, signal) => resolve(code ?? 128 + constants.signals[signal ?? "SIGKILL"]))
  })

const marker = "ROCKETMQ_TEST_ISOLATED"
const unshare = ["-rn", "sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"]

/** Whether this process is in a network namespace that `isolate` made. */
export const isIsolated = process.env[marker] !== undefined

/**
 * Runs this script again in a network namespace that has only loopback, and exits with its code. It returns in that
 * second run, or with a warning where the system allows no namespace. Whatever needs the network must come before.
 */
export const isolate = async (): Promise<void> => {
  if (isIsolated) return
  if (spawnSync("unshare", [...unshare, "true"]).status !== 0) {
    console.warn("No network namespace can be made here: some of RocketMQ's ports will be open on every interface.")
    return
  }
  const again = [process.execPath, "--import", "tsx", ...process.argv.slice(1)]
  process.exit(await runAttached(["unshare", ...unshare, ...again], { [marker]: "1" }))
}

/** Wraps a command so that it runs in the network namespace of an isolated process. */
export const inNamespaceOf = (pid: number, command: ReadonlyArray<string>): ReadonlyArray<string> => [
  "nsenter",
  `--target=${pid}`,
  "--user",
  "--net",
  "--preserve-credentials",
  "env",
  `${marker}=1`,
  ...command,
]
