import { availableParallelism } from "node:os"
import { defineConfig } from "vitest/config"
import { docTests, pagesWithTests } from "./test/project/docBlocks.ts"
import { versions } from "./test/real/support/Target.ts"
import { alias } from "./vitest.shared.ts"

export default defineConfig({
  resolve: { alias },
  test: {
    // Many of these files wait on the live clock, so one worker a core would leave the machine idle.
    maxWorkers: Math.max(4, availableParallelism() - 1),
    testTimeout: 60_000,
    hookTimeout: 60_000,
    projects: [
      {
        extends: true,
        test: {
          name: "unit",
          include: ["test/**/*.test.ts"],
          exclude: ["test/behaviour/**", "test/real/**", "test/sql/**"],
        },
      },
      // Apart, since it needs PostgreSQL and MariaDB installed.
      { extends: true, test: { name: "sql", include: ["test/sql/**/*.test.ts"] } },
      { extends: true, plugins: [docTests()], test: { name: "docs", include: pagesWithTests() } },
      {
        extends: true,
        test: {
          name: "fake-proxy",
          include: ["test/real/matrix/proxy.matrix.ts"],
          provide: { target: { version: "5.5.1", nameServer: undefined, proxy: "fake" } },
        },
      },
      ...versions.map((version) => ({
        extends: true as const,
        test: {
          name: `fake-${version}`,
          include: ["test/behaviour/**/*.test.ts"],
          provide: { target: { version, nameServer: undefined } },
        },
      })),
    ],
  },
})
