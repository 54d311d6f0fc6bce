import type { Release } from "../support/Target.ts"

/** One column of the matrix. */
export interface MatrixServer {
  readonly version: Release
  /** What is started for the tests. With "none" they start replicated clusters of their own. */
  readonly starts: "cluster" | "proxy" | "none"
  readonly files: ReadonlyArray<string>
}

// Each `*.matrix.ts` runs on every plain cluster and on the proxy, and picks its tests by `target` of test/support.
const own = "test/real/matrix/*.matrix.ts"
const behaviour = "test/behaviour/*.test.ts"

/** By the name that `npm run test:matrix` takes. `npm run test:real` has the behaviour suite on 4.9.3 and 5.5.1. */
export const servers: Readonly<Record<string, MatrixServer>> = {
  "4.4.0": { version: "4.4.0", starts: "cluster", files: [own, behaviour] },
  "4.8.0": { version: "4.8.0", starts: "cluster", files: [own, behaviour] },
  "4.9.3": { version: "4.9.3", starts: "cluster", files: [own] },
  "5.0.0": { version: "5.0.0", starts: "cluster", files: [own, behaviour] },
  "5.1.0": { version: "5.1.0", starts: "cluster", files: [own] },
  "5.3.3": { version: "5.3.3", starts: "cluster", files: [own, behaviour] },
  "5.5.1": { version: "5.5.1", starts: "cluster", files: [own] },
  proxy: { version: "5.5.1", starts: "proxy", files: [own, behaviour] },
  replicated: { version: "5.5.1", starts: "none", files: ["test/real/matrix/*.replicated.ts"] },
}

/** What `--short` runs. */
export const shortFiles = ["test/real/matrix/features.matrix.ts", "test/real/matrix/proxy.matrix.ts"]

/** The environment variable that tells `config.ts` what to run, as a JSON `MatrixRun`. */
export const runVariable = "ROCKETMQ_MATRIX_RUN"
