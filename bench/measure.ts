import { setTimeout } from "node:timers/promises"
import type { Broker } from "./Broker.ts"
import type { Job } from "./clients/protocol.ts"
import { writeOrders } from "./orders.ts"
import type { ClientName, Worker } from "./Worker.ts"
import type { Workload } from "./workloads.ts"

/** One round of one client. */
export interface Sample {
  readonly count: number
  readonly millis: number
  readonly p50: number
  readonly p99: number
  readonly cpuMillis: number
  readonly subscribeMillis?: number | undefined
  readonly peakMegabytes: number
}

export interface Plan {
  readonly rounds: number
  /** Multiplies every count, for a quick look. */
  readonly scale: number
  readonly clients: ReadonlyArray<ClientName>
}

const fullyWarmed: ReadonlySet<ClientName> = new Set(["ours", "java", "binary", "autobatch"])
// The most for the others: the slowest would need a quarter of an hour for the full warm-up.
const warmUpRounds = 4
let groups = 0

/** Warms each client up in a process of its own, then runs them in turn, round after round. */
export const measure = async (
  workload: Workload,
  plan: Plan,
  broker: Broker,
  start: (name: ClientName) => Worker,
): Promise<Map<ClientName, Array<Sample>>> => {
  const { busyMillis, cold, inFlight = 1, kind, liteTopics, queues = 8, size = 1024 } = workload
  const isRead = kind === "consume" || kind === "keyed"
  const orders = workload.json ? writeOrders(size) : undefined
  const names = (Object.keys(workload.counts) as Array<ClientName>).filter((name) => plan.clients.includes(name))
  const scaled = (count: number): number => (cold ? count : Math.ceil((count * plan.scale) / 32) * 32)
  const countOf = (name: ClientName): number => scaled(workload.counts[name] ?? 0)
  const topics = await broker.createTopics(workload.topics ?? 1, queues, liteTopics !== undefined)
  const filling = { orders, liteTopics, keys: kind === "keyed" ? 10_000 : undefined }
  if (isRead) await broker.fill(topics[0] ?? "", Math.max(...names.map(countOf)), size, filling)
  let sent = 0

  const run = async (worker: Worker, count: number): Promise<Sample> => {
    const job: Job = {
      kind,
      topics,
      group: `group-${groups++}`,
      count,
      size,
      inFlight,
      orders: workload.isRaw ? undefined : orders,
      busyMillis,
      liteTopics,
      broker: broker.address,
    }
    // A round must see only its own messages.
    const own = kind === "latency" || kind === "request" ? { topics: await broker.createTopics(1, queues) } : {}
    const cpuBefore = worker.cpuMillis()
    const report = await worker.run({ ...job, ...own })
    const sample = { ...report, cpuMillis: worker.cpuMillis() - cpuBefore, peakMegabytes: worker.peakMegabytes() }
    if (!cold && (kind === "send" || kind === "batch" || kind === "transaction"))
      await broker.expectStored(topics, (sent += report.count))
    // Lets a consumer finish closing.
    if (!cold && (isRead || kind === "latency")) await setTimeout(200)
    return sample
  }

  const runCold = async (name: ClientName): Promise<Sample> => {
    const started = performance.now()
    const worker = start(name)
    const sample = await run(worker, 1)
    const millis = performance.now() - started
    worker.stop()
    if (kind === "send") await broker.expectStored(topics, ++sent)
    return { ...sample, millis }
  }

  const watchIdle = async (worker: Worker): Promise<Sample> => {
    const millis = 15_000 * plan.scale
    const cpuBefore = worker.cpuMillis()
    await setTimeout(millis)
    return {
      count: 0,
      millis,
      p50: 0,
      p99: 0,
      cpuMillis: worker.cpuMillis() - cpuBefore,
      peakMegabytes: worker.peakMegabytes(),
    }
  }

  const workers = new Map(cold ? [] : names.map((name) => [name, start(name)]))
  for (const [name, worker] of workers) {
    const longest = scaled(workload.warmUp ?? 0)
    const warmUp = fullyWarmed.has(name) ? longest : Math.min(longest, warmUpRounds * countOf(name))
    const each = isRead ? countOf(name) : Math.max(warmUp, countOf(name))
    for (let done = 0; done === 0 || done < warmUp; done += each || 1) await run(worker, each)
  }
  const samples = new Map(names.map((name): [ClientName, Array<Sample>] => [name, []]))
  for (let round = 0; round < plan.rounds; round++) {
    for (const name of round % 2 === 0 ? names : names.toReversed()) {
      const worker = workers.get(name)
      // While the others ran, V8 shrank its heap, and the broker saw another kind of traffic.
      if (worker !== undefined && kind !== "idle" && kind !== "latency" && liteTopics === undefined)
        await run(worker, Math.ceil(countOf(name) / 96) * 32)
      samples
        .get(name)
        ?.push(
          await (worker === undefined
            ? runCold(name)
            : kind === "idle"
              ? watchIdle(worker)
              : run(worker, countOf(name))),
        )
    }
  }
  for (const worker of workers.values()) worker.stop()
  return samples
}
