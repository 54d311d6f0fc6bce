import { defineConfig } from "vitest/config"
import { alias } from "../../../vitest.shared.ts"
import { projectRoot } from "../support/Jars.ts"
import type { Target } from "../support/Target.ts"
import { runVariable } from "./servers.ts"

export interface MatrixRun {
  readonly name: string
  readonly target: Target
  readonly files: ReadonlyArray<string>
}

const given = process.env[runVariable]
if (given === undefined) throw new Error("No server is running: use `npm run test:matrix`.")
const { files, name, target } = JSON.parse(given) as MatrixRun

export default defineConfig({
  root: projectRoot,
  resolve: { alias },
  test: {
    name,
    include: [...files],
    // A proxy serves few of Admin's requests. The matrix's own admin tests say which.
    exclude: target.proxy === undefined ? [] : ["test/behaviour/admin*"],
    provide: { target },
    maxWorkers: target.nameServer === undefined ? 1 : 4,
    maxConcurrency: 10,
    testTimeout: 120_000,
    hookTimeout: 240_000,
  },
})
