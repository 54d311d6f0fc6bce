// `npm run test:real [-- vitest arguments]`: the behaviour suite and test/real, on real clusters.
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { parseArgs } from "node:util"
import { startCluster } from "./support/Cluster.ts"
import { projectRoot } from "./support/Jars.ts"
import { besideLasting, findLasting } from "./support/Lasting.ts"
import { isolate, runAttached } from "./support/Network.ts"
import { prepare } from "./support/prepare.ts"
import { type Target, targetsVariable, versions } from "./support/Target.ts"

const args = process.argv.slice(2)
const vitestScript = join(projectRoot, "node_modules/vitest/vitest.mjs")
const vitest = [process.execPath, vitestScript, "run", "--config", "vitest.real.config.ts", ...args]

const runOn = (targets: ReadonlyArray<Target>, command: ReadonlyArray<string>): Promise<number> => {
  // Tests keep their private stores here, so that those of a killed worker go too.
  const scratch = mkdtempSync(join(tmpdir(), "rocketmq-tests-"))
  process.on("exit", () => rmSync(scratch, { recursive: true, force: true, maxRetries: 5 }))
  return runAttached(command, { [targetsVariable]: JSON.stringify(targets), TMPDIR: scratch })
}

await prepare()

const lasting = process.env["CI"] ? undefined : findLasting()
if (lasting) {
  console.log("Using the clusters of `npm run cluster`.")
  process.exit(await runOn(lasting.targets, besideLasting(lasting, vitest)))
}

await isolate()
const { project } = parseArgs({ args, strict: false, options: { project: { type: "string", multiple: true } } }).values
const named = versions.filter((version) => project?.includes(version))
const wanted = named.length > 0 ? named : versions
console.log(`Starting RocketMQ ${wanted.join(" and ")}.`)
const clusters = await Promise.all(wanted.map((version) => startCluster({ version })))
const targets = clusters.map(({ version, nameServer }) => ({ version, nameServer }))
const code = await runOn(targets, vitest)
await Promise.all(clusters.map((cluster) => cluster.stop()))
process.exit(code)
