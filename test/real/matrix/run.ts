// `npm run test:matrix -- [SERVER...] [--short | --keep] [-- vitest arguments]`: the tests on each server in turn.
// `--keep` starts one server and leaves it running. Later runs use it, unless CI is set.
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { startCluster } from "../support/Cluster.ts"
import { projectRoot, proxyJars, rocketmqJars } from "../support/Jars.ts"
import { announceLasting, besideLasting, findLasting } from "../support/Lasting.ts"
import { isIsolated, isolate, runAttached } from "../support/Network.ts"
import { startProxy } from "../support/Proxy.ts"
import type { Target } from "../support/Target.ts"
import type { MatrixRun } from "./config.ts"
import { type MatrixServer, runVariable, servers, shortFiles } from "./servers.ts"
import { writeColumn } from "./table.ts"

const args = process.argv.slice(2)
const split = args.includes("--") ? args.indexOf("--") : args.length
const [own, forVitest] = [args.slice(0, split), args.slice(split + 1)]
const [isShort, keeps] = [own.includes("--short"), own.includes("--keep")]
const named = own.filter((arg) => arg !== "--short" && arg !== "--keep")
if (named.some((name) => !(name in servers)) || (keeps && named.length !== 1)) {
  console.error(`Choose from ${Object.keys(servers).join(", ")}. With --keep, choose one.`)
  process.exit(2)
}
const chosen = Object.entries(servers).filter(([name]) => named.length === 0 || named.includes(name))

// A stock proxy takes 20 seconds to see a new topic, and the tests make many.
const proxyConfig = { topicRouteServiceCacheRefreshSeconds: 1 }

const start = async ({ starts, version }: MatrixServer): Promise<{ target: Target; stop: () => Promise<unknown> }> => {
  if (starts === "none") return { target: { version, nameServer: undefined }, stop: async () => {} }
  const cluster = await startCluster({ version, brokers: isShort ? 1 : 2 })
  const proxy = starts === "proxy" ? await startProxy(cluster, { config: proxyConfig }) : undefined
  const target = { version, nameServer: cluster.nameServer, proxy: proxy?.address }
  return { target, stop: () => Promise.all([cluster.stop(), proxy?.stop()]) }
}

const test = async (run: MatrixRun, wrap = (command: ReadonlyArray<string>) => command): Promise<number> => {
  // Tests keep their private stores here, so that those of a killed worker go too.
  const scratch = mkdtempSync(join(tmpdir(), "rocketmq-matrix-"))
  const remove = (): void => rmSync(scratch, { recursive: true, force: true, maxRetries: 5 })
  process.on("exit", remove)
  const report = join(scratch, "report.json")
  const vitest = [process.execPath, join(projectRoot, "node_modules/vitest/vitest.mjs"), "run"]
  const options = ["--config", join(import.meta.dirname, "config.ts"), "--reporter=default", "--reporter=json"]
  const command = wrap([...vitest, ...options, `--outputFile.json=${report}`, ...forVitest])
  const code = await runAttached(command, { [runVariable]: JSON.stringify(run), TMPDIR: scratch })
  if (!isShort) writeColumn(run.name, report)
  remove()
  return code
}

const runOf = (name: string, { files }: MatrixServer, target: Target): MatrixRun => ({
  name,
  target,
  files: isShort ? shortFiles : files,
})

const [first] = chosen
const lasting = first && chosen.length === 1 && !keeps && !process.env["CI"] && findLasting(`matrix-${first[0]}`)
if (lasting && lasting.targets[0]) {
  process.exit(await test(runOf(...first, lasting.targets[0]), (command) => besideLasting(lasting, command)))
}

// One at a time, since Maven's repository has no lock, and while the network is in reach.
for (const [, { starts, version }] of isIsolated ? [] : chosen) {
  for (const release of starts === "none" ? (["4.8.0", "4.9.3", version] as const) : [version]) {
    await rocketmqJars(release)
  }
  if (starts === "proxy") await proxyJars()
}
await isolate()

const failed: Array<string> = []
for (const [name, server] of chosen) {
  console.log(`Starting ${name}.`)
  const { stop, target } = await start(server)
  if (keeps) {
    announceLasting([target], `matrix-${name}`)
    console.log(`${name} is running, for up to 8 hours. Stop it with: kill ${process.pid}`)
    await new Promise((resolve) => setTimeout(resolve, 8 * 3_600_000))
  } else if ((await test(runOf(name, server, target))) !== 0) failed.push(name)
  await stop()
}
console.log(failed.length === 0 ? "Every server passed." : `Failed on ${failed.join(", ")}.`)
process.exit(failed.length === 0 ? 0 : 1)
