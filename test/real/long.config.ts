import { defineConfig } from "vitest/config"
import { alias } from "../../vitest.shared.ts"
import { projectRoot } from "./support/Jars.ts"
import { versions } from "./support/Target.ts"

export default defineConfig({
  root: projectRoot,
  resolve: { alias },
  test: {
    fileParallelism: false,
    testTimeout: 600_000,
    hookTimeout: 240_000,
    projects: versions.map((version) => ({
      extends: true,
      test: {
        name: version,
        include: ["test/real/**/*.long.ts"],
        execArgv: ["--expose-gc"],
        provide: { target: { version, nameServer: undefined } },
      },
    })),
  },
})
