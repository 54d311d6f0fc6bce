// `npm run test:long [-- vitest arguments]`: the checks that take minutes, or need Go or Spring.
import { execFileSync } from "node:child_process"
import { join } from "node:path"
import { cacheDirectory, projectRoot, springClasses } from "./support/Jars.ts"
import { isIsolated, isolate, runAttached } from "./support/Network.ts"
import { prepare } from "./support/prepare.ts"

const here = join(projectRoot, "test/real")

await prepare()
await springClasses()
if (!isIsolated)
  execFileSync("go", ["build", "-o", join(cacheDirectory, "go-member")], {
    cwd: join(here, "consumer/go"),
    stdio: "inherit",
  })
await isolate()
const vitest = join(projectRoot, "node_modules/vitest/vitest.mjs")
process.exit(
  await runAttached([
    process.execPath,
    vitest,
    "run",
    "--config",
    join(here, "long.config.ts"),
    ...process.argv.slice(2),
  ]),
)
