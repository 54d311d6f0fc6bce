// `npm run bench -- [workloads] [--clients ours,java] [--rounds 9] [--scale 1] [--write]`. See docs/performance.md.
import { readFileSync, writeFileSync } from "node:fs"
import { parseArgs } from "node:util"
import { proxyJars } from "../test/real/support/Jars.ts"
import { isIsolated, isolate } from "../test/real/support/Network.ts"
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
    rounds: { type: "string", default: "9" },
    scale: { type: "string", default: "1" },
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

// Each running process adds a listener that ends it.
process.setMaxListeners(50)

const clients = choose<ClientName>(values.clients.split(","), clientLabels)
const known = { ...workloads, links: true, busy: true }
const chosen = choose<string>(positionals.length > 0 ? positionals : Object.keys(known), known)
const plan = { clients, rounds: Number(values.rounds), scale: Number(values.scale) }

if (!isIsolated) {
  await buildClients(new Set(clients))
  await proxyJars()
}
await isolate()

const broker = await startBroker(clients.includes("grpc"))
const link = await startLink(broker.nameServer, broker.address)
const [start, startFar] = [await launcher(broker), await launcher({ ...broker, nameServer: link.nameServer })]
// Warms the broker's own code.
const [warmUpTopic = ""] = await broker.createTopics(1, 8)
await broker.fill(warmUpTopic, 300_000 * plan.scale, 1024)

const results = new Map<string, Result>()
for (const [name, workload] of Object.entries(workloads)) {
  if (!chosen.includes(name)) continue
  link.roundTrip = workload.roundTrip ?? 0
  const result = { workload, samples: await measure(workload, plan, broker, link.roundTrip > 0 ? startFar : start) }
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
  const tables = [...[...results.values()].map(table), ...others].join("\n")
  writeFileSync(page, readFileSync(page, "utf8").replace(/(?<=\n## Results\n).*/s, `\n${tables}`))
  const drawn = ["concurrent", "single", "batch", "consume"].flatMap((name) => results.get(name) ?? [])
  writeFileSync(new URL("../docs/performance.svg", import.meta.url), chart(drawn))
}
