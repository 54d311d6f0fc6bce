import { spawnSync } from "node:child_process"
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { cacheDirectory } from "./Jars.ts"
import { inNamespaceOf, isIsolated } from "./Network.ts"
import type { Target } from "./Target.ts"

/** The clusters that `npm run cluster` keeps running. */
export interface Lasting {
  readonly pid: number
  /** When that process started, which tells it from a later one with the same pid. */
  readonly started: string
  readonly isolated: boolean
  readonly targets: ReadonlyArray<Target>
}

const stateFileOf = (name: string): string => join(cacheDirectory, `${name}.json`)

const startOf = (pid: number): string =>
  spawnSync("ps", ["-o", "lstart=", "-p", String(pid)], {
    encoding: "utf8",
    env: { PATH: process.env["PATH"], TZ: "UTC" },
  }).stdout

/** Records this process as the one that serves `targets`, until it exits. */
export const announceLasting = (targets: ReadonlyArray<Target>, name = "cluster"): void => {
  const stateFile = stateFileOf(name)
  const state: Lasting = { pid: process.pid, started: startOf(process.pid), isolated: isIsolated, targets }
  writeFileSync(stateFile, JSON.stringify(state))
  process.on("exit", () => rmSync(stateFile, { force: true }))
}

export const findLasting = (name = "cluster"): Lasting | undefined => {
  const stateFile = stateFileOf(name)
  if (!existsSync(stateFile)) return undefined
  const state = JSON.parse(readFileSync(stateFile, "utf8")) as Lasting
  return startOf(state.pid) === state.started ? state : undefined
}

/** Wraps a command so that it can reach the lasting clusters. */
export const besideLasting = (lasting: Lasting, command: ReadonlyArray<string>): ReadonlyArray<string> =>
  lasting.isolated ? inNamespaceOf(lasting.pid, command) : command
