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
    // A proxy serves few of Admin's requests: `admin.matrix.ts` says which. The other two start plain clusters.
    exclude: target.proxy === undefined ? [] : ["test/behaviour/{admin*,operators.*,queueChanges.*}"],
    provide: { target },
    maxWorkers: target.nameServer === undefined ? 1 : 4,
    // Loading the client again for each file would take a third of the time.
    isolate: false,
    testTimeout: 120_000,
    hookTimeout: 240_000,
  },
})
