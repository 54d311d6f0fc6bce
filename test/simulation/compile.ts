import { execFileSync } from "node:child_process"
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { fileURLToPath, pathToFileURL } from "node:url"
import type * as Simulation from "./simulate.ts"

const root = fileURLToPath(new URL("../..", import.meta.url))

/** Compiles the simulation and the client into a new folder, which goes when this process ends. */
export const compile = (): string => {
  const folder = mkdtempSync(join(tmpdir(), "rocketmq-simulation-"))
  process.on("exit", () => rmSync(folder, { recursive: true, force: true }))
  const config = {
    extends: join(root, "tsconfig.json"),
    compilerOptions: { noEmit: false, noCheck: true, rootDir: root, outDir: folder },
    include: [join(root, "test/simulation/simulate.ts")],
  }
  symlinkSync(join(root, "node_modules"), join(folder, "node_modules"), "junction")
  writeFileSync(join(folder, "package.json"), JSON.stringify({ type: "module" }))
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify(config))
  execFileSync(process.execPath, [join(root, "node_modules/typescript/bin/tsc"), "-p", folder], { stdio: "inherit" })
  return folder
}

export const load = (folder: string): Promise<typeof Simulation> =>
  import(pathToFileURL(join(folder, "test/simulation/simulate.js")).href)
