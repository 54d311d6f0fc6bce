import { defineConfig } from "vitest/config"
import { projectRoot } from "../support/Jars.ts"
import { versions } from "../support/Target.ts"

export default defineConfig({
  root: projectRoot,
  test: {
    fileParallelism: false,
    testTimeout: 600_000,
    hookTimeout: 240_000,
    projects: versions.map((version) => ({
      extends: true,
      test: {
        name: version,
        include: ["test/real/consumer/*.long.ts"],
        execArgv: ["--expose-gc"],
        provide: { target: { version, nameServer: undefined } },
      },
    })),
  },
})
