// `npm run bench -- [workloads] [--clients ours,java] [--rounds 5] [--scale 1] [--broker 4.9.3] [--write]`. See docs/performance.md.
import { readFileSync, writeFileSync } from "node:fs"
import { parseArgs } from "node:util"
import { proxyJars, rocketmqJars } from "../test/real/support/Jars.ts"
import { isIsolated, isolate } from "../test/real/support/Network.ts"
import type { Version } from "../test/real/support/Target.ts"
import { startBroker } from "./Broker.ts"
import { startLink } from "./link.ts"
import { busyTable, linkTable } from "./links.ts"
import { measure } from "./measure.ts"
import { chart, type Result, table } from "./present.ts"
import { buildClients, clientLabels, type ClientName, launcher } from "./Worker.ts"
import { workloads } from "./workloads.ts"

const { positionals, values } = parseArgs({
  allowPositionals: true,
  options: {
    clients: { type: "string", default: Object.keys(clientLabels).join() },
    rounds: { type: "string", default: "5" },
    scale: { type: "string", default: "1" },
    broker: { type: "string", default: "5.5.1" },
    write: { type: "boolean", default: false },
  },
})

const choose = <Name extends string>(
  names: ReadonlyArray<string>,
  known: Record<Name, unknown>,
): ReadonlyArray<Name> => {
  const unknown = names.find((name) => !(name in known))
  if (unknown !== undefined) throw new Error(`${unknown} is not one of ${Object.keys(known).join(", ")}`)
  return names as ReadonlyArray<Name>
}

// Each running process adds listeners to these.
for (const emitter of [process, process.stderr]) emitter.setMaxListeners(50)

const clients = choose<ClientName>(values.clients.split(","), clientLabels)
const known = { ...workloads, links: true, busy: true }
const chosen = choose<string>(positionals.length > 0 ? positionals : Object.keys(known), known)
const version = values.broker as Version
const plan = { clients, rounds: Number(values.rounds), scale: Number(values.scale) }

if (!isIsolated) {
  await buildClients(new Set(clients))
  await Promise.all([proxyJars(), rocketmqJars(version)])
}
await isolate()

const broker = await startBroker(clients.includes("grpc") && version === "5.5.1", version)
const link = await startLink(broker.nameServer, broker.address)
const [start, startFar] = [await launcher(broker), await launcher({ ...broker, nameServer: link.nameServer })]
// Warms the broker's own code.
const [warmUpTopic = ""] = await broker.createTopics(1, 8)
await broker.fill(warmUpTopic, 300_000 * plan.scale, 1024)

const results = new Map<string, Result>()
for (const [name, workload] of Object.entries(workloads)) {
  if (!chosen.includes(name)) continue
  link.roundTrip = workload.roundTrip ?? 0
  const title = version === "5.5.1" ? workload.title : `${workload.title}, on RocketMQ ${version}`
  // A broker keeps a file open for each lite topic, and may be allowed only 20,000.
  const own = workload.liteTopics === undefined ? undefined : await startBroker(false, version)
  const launch = own ? await launcher(own) : link.roundTrip > 0 ? startFar : start
  const result = { workload: { ...workload, title }, samples: await measure(workload, plan, own ?? broker, launch) }
  await own?.stop()
  results.set(name, result)
  console.log(table(result))
}
const others: Array<string> = []
if (chosen.includes("links")) others.push(await linkTable(broker, link, plan.scale))
link.close()
await broker.stop()
if (chosen.includes("busy")) others.push(await busyTable(plan.scale))
console.log(others.join("\n"))

if (values.write) {
  const page = new URL("../docs/performance.md", import.meta.url)
  const [method = "", written = ""] = readFileSync(page, "utf8").split(/(?<=\n## Results\n)/)
  // A table that was not run now keeps its place.
  const all = [...written.split(/^(?=### )/m).slice(1), ...[...results.values()].map(table), ...others]
  const byTitle = new Map(all.map((text) => [text.split("\n")[0], text.trim()]))
  writeFileSync(page, `${method}\n${[...byTitle.values()].join("\n\n")}\n`)
  const drawn = ["concurrent", "batch", "consume", "keyed"].flatMap((name) => results.get(name) ?? [])
  if (drawn.length === 4) writeFileSync(new URL("../docs/performance.svg", import.meta.url), chart(drawn))
}
