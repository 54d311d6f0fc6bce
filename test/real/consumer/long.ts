// `npm run test:consumer-long [-- vitest arguments]`: the consumer's checks that take minutes, or need Go.
import { execFileSync } from "node:child_process"
import { join } from "node:path"
import { cacheDirectory, projectRoot } from "../support/Jars.ts"
import { isIsolated, isolate, runAttached } from "../support/Network.ts"
import { prepare } from "../support/prepare.ts"

const here = join(projectRoot, "test/real/consumer")

await prepare()
if (!isIsolated)
  execFileSync("go", ["build", "-o", join(cacheDirectory, "go-member")], { cwd: join(here, "go"), stdio: "inherit" })
await isolate()
const vitest = join(projectRoot, "node_modules/vitest/vitest.mjs")
process.exit(
  await runAttached([
    process.execPath,
    vitest,
    "run",
    "--config",
    join(here, "vitest.config.ts"),
    ...process.argv.slice(2),
  ]),
)
