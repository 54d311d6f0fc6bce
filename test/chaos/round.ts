/** One round of chaos, or one soak, on a private cluster of one version. */
import * as Effect from "effect/Effect"
import * as Random from "effect/Random"
import { inspect } from "node:util"
import { type ClusterOptions, startCluster } from "../real/support/Cluster.ts"
import type { Release } from "../real/support/Target.ts"
import { check, tally, type Violation } from "../simulation/check.ts"
import { makeDice } from "../simulation/Dice.ts"
import type { Fact, Group } from "../simulation/History.ts"
import { makeWatch, makeWorkload, topic } from "../simulation/Workload.ts"
import { failover, untilMaster } from "./failover.ts"
import { chaosFaults, soakFaults } from "./faults.ts"
import { judgeGrowth, type Sample, sample } from "./growth.ts"
import { openJournal } from "./Journal.ts"
import { operatorFaults } from "./operators.ts"
import { play, queuesPerBroker } from "./play.ts"
import { makeProbes, type Recovery } from "../simulation/Probes.ts"
import { makeRelays } from "./Relay.ts"

export interface Round {
  readonly kind: "chaos" | "soak" | "failover"
  readonly version: Release
  readonly replication?: ClusterOptions["replication"]
  /** There is at least one fault. */
  readonly minutes: number
  readonly onRecovery?: (fault: string, recovery: Recovery) => void
  /** A recovery that took too long keeps the history, as a violation does. */
  readonly isLate?: (recovery: Recovery) => boolean
}

const everyGroup: ReadonlyArray<Group> = [
  { name: "clustered", delivery: "cluster", ordered: false },
  { name: "ordered", delivery: "cluster", ordered: true },
  { name: "popping", delivery: "pop", ordered: false },
]

const brokerConfig = {
  flushDiskType: "SYNC_FLUSH",
  // The shortest that RocketMQ allows.
  registerNameServerPeriod: 10_000,
  // A stock broker goes on asking for 15 minutes, which must not shrink with the interval.
  transactionCheckInterval: 3000,
  transactionCheckMax: 300,
}

// A replica copies its master's topics every 10 seconds. Before that, it would take over without them.
const topicSyncMillis = 25_000

const withOperators = chaosFaults.flatMap((fault, index) => [
  fault,
  ...operatorFaults(queuesPerBroker).slice(index, index + 1),
])

export const runRound = async ({ isLate, kind, minutes, onRecovery, replication, version }: Round) => {
  const isChaos = kind === "chaos"
  const groups = everyGroup.filter(({ delivery }) => delivery !== "pop" || version === "5.5.1")
  const started = await startCluster({ version, slaves: isChaos, replication, brokerConfig })
  if (replication !== undefined) await untilMaster(started, started.brokers.length)
  await started.slaves[1]?.stop()
  const cluster = Object.assign(started, { slaves: started.slaves.slice(0, 1) })
  const queues = [...new Set(cluster.brokers.map(({ name }) => name))].flatMap((brokerName) =>
    Array.from({ length: queuesPerBroker }, (_, queueId) => ({ topic, brokerName, queueId })),
  )
  const [journal, relays, probes] = [openJournal(), makeRelays(), makeProbes(groups, queues, () => performance.now())]
  const record = (fact: Fact) => {
    journal.record(fact)
    probes.hear(fact)
  }
  const watch = makeWatch(record)
  const workload = makeWorkload(makeDice(Effect.runSync(Random.Random)), record)
  const recoveries: Array<{ readonly fault: string; readonly recovery: Recovery }> = []
  const samples: Array<Sample> = []
  // Only between restarts, since one takes sockets and fibers away for a while.
  const sampling = Effect.sync(() => samples.push(sample(watch.fibers))).pipe(
    Effect.delay(5000),
    Effect.repeat({ times: 4 }),
  )
  const noteRejection = (reason: unknown) => record({ type: "defect", text: `unhandled: ${inspect(reason)}` })
  process.on("unhandledRejection", noteRejection)
  let keep = true

  try {
    const played = play(
      { cluster, relays, workload },
      {
        groups,
        probes,
        millis: minutes * 60_000,
        events: journal.read,
        onRecovery: (fault, recovery) => {
          recoveries.push({ fault, recovery })
          onRecovery?.(fault, recovery)
        },
        ...(isChaos
          ? { faults: withOperators, calm: Effect.sleep(1000), longestPause: 600, relayed: true }
          : kind === "failover"
            ? { faults: [failover], calm: Effect.sleep(topicSyncMillis), longestPause: 300, relayed: false }
            : { faults: soakFaults, calm: sampling, longestPause: 200, relayed: false }),
        longestFault: isChaos && minutes > 1 ? 15_000 : 4000,
      },
    )
    const history = { ...(await Effect.runPromiseWith(watch.context)(played)), events: journal.read() }
    const growth = kind === "soak" ? judgeGrowth(samples) : undefined
    const violations: Array<Violation> = [...check(history), ...(growth?.violations ?? [])]
    if (watch.fibers > 0) violations.push({ rule: "left behind", text: `${watch.fibers} fibers` })
    keep = violations.length > 0 || recoveries.some(({ recovery }) => isLate?.(recovery))
    return { violations, recoveries, growth: growth?.summary, tally: tally(history), journal: journal.path }
  } finally {
    process.off("unhandledRejection", noteRejection)
    journal.close({ keep })
    await relays.close()
    await cluster.stop()
  }
}
