import { defineConfig } from "vitest/config"
import { versions } from "./test/real/support/Target.ts"
import "./vitest.node20.ts"

export default defineConfig({
  resolve: { tsconfigPaths: true },
  test: {
    testTimeout: 30_000,
    hookTimeout: 30_000,
    projects: [
      {
        extends: true,
        test: { name: "unit", include: ["test/**/*.test.ts"], exclude: ["test/behaviour/**", "test/real/**"] },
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
