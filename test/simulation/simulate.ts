/** One seed: real clients on the fake cluster, in virtual time, under random faults. */
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Random from "effect/Random"
import { RouteCache } from "../../src/index.ts"
import { FakeCluster } from "../../src/testing/index.ts"
import { calls, check, delivery, type Violation } from "./check.ts"
import { type Dice, makeDice } from "./Dice.ts"
import { type Fault, faults, longestDelay, type Stage } from "./faults.ts"
import { makeFleet, type Role } from "./Fleet.ts"
import type { Copy, Event, Fact, Group, History } from "./History.ts"
import { Loop } from "./Loop.ts"
import { openMember } from "./member.ts"
import { deploy, operatorFaults } from "./operators.ts"
import { openProducer, sendBursts } from "./producer.ts"
import { copyOf, idOf, makeWatch, makeWorkload, quietTopic, topic, wideMark, type Workload } from "./Workload.ts"

export interface Run {
  readonly history: History
  readonly violations: ReadonlyArray<Violation>
}

const stormMillis = 12_000
// A broker forgets a silent member after 2 minutes, and a lock after 1.
const recoveryMillis = 300_000
// By then the broker has asked about the last transaction.
const checkBackMillis = 17_000

const memberRole = (dice: Dice, group: Group, isLong: boolean, mayStartLatest: boolean): Role => {
  // A stream's reader cannot be interrupted from outside, so it could overlap with the next owner of its queue.
  const style = dice.pick(
    (["single", "batch", "stream"] as const).slice(0, group.ordered === "key" ? 1 : group.ordered ? 2 : 3),
  )
  const isRestless = style !== "stream" && group.isRestless === true
  const handlerTimeout = isLong ? 90_000 : 6000
  const slow = dice.pick([0, 0.05, 0.3])
  const habits = {
    style,
    isRestless,
    batch: { size: dice.pick([3, 10]), within: dice.pick([undefined, 20, 1500]) },
    failing: dice.pick([0, 0.05, 0.2]),
    editing: dice.pick([0, 0, 0.3]),
    millis: () => (dice.chance(0.005) ? handlerTimeout + 1 : dice.chance(slow) ? dice.between(1, 2500) : 0),
    options: {
      handlerTimeout,
      invisibleFor: group.delivery === "pop" ? dice.pick([5000, 30_000]) : undefined,
      concurrency: dice.pick([2, 20]),
      maxBufferedBytes: dice.pick([2048, 1 << 20]),
      // The first members start before the first send, so even from the latest they are owed everything.
      from:
        mayStartLatest && group.delivery !== "broadcast" && style !== "stream" && !isRestless && dice.chance(0.3)
          ? "latest"
          : "earliest",
    },
  } as const
  const start: Role["start"] = (process) => openMember(process, group, habits)
  if (group.tags === undefined) return { name: group.name, start }
  const { tags } = group
  return {
    name: group.name,
    start: (process) => openMember(Object.assign(process, { narrowIn: group.name }), group, { ...habits, tags }),
    next: {
      name: `${group.name}-${wideMark}`,
      start: (process) => openMember(process, group, { ...habits, tags: [...tags, "refunded"] }),
    },
  }
}

const producerRole = (dice: Dice, longestPause: number): Role => {
  const options = { merge: dice.chance(0.8), notDurable: dice.pick(["fail", "accept", "tryAnotherBroker"]) }
  return {
    name: "producer",
    start: Effect.fnUntraced(function* (process) {
      const producer = yield* openProducer(process, options)
      yield* (yield* RouteCache).get(topic)
      yield* Effect.forkScoped(sendBursts(process, producer, { longestPause, poison: 0.02, padding: "-".repeat(500) }))
    }),
  }
}

const play = Effect.fnUntraced(function* (loop: Loop, events: ReadonlyArray<Event>, record: Workload["record"]) {
  const dice = makeDice(yield* Random.Random)
  const workload = makeWorkload(dice, record)
  const version = dice.pick(["4.9.3", "5.5.1"])
  // Some runs have faults that outlast locks, memberships and registrations.
  const isLong = dice.chance(0.1)
  // Like a stock broker's, its 15 checks must outlast the faults and the 2 minutes for which it asks a dead producer.
  const checkInterval = isLong ? 30_000 : 12_000
  const layout = { queues: dice.between(1, 2), hasChanged: false }
  const shape = { brokers: dice.pick([1, 2, 2, 3]), nameServers: dice.between(1, 2), slaves: dice.chance(0.2) }
  const cluster = yield* FakeCluster.make({
    ...shape,
    version,
    topics: { [topic]: { queues: layout.queues }, [quietTopic]: { queues: 1 } },
    delayLevels: Array.from({ length: 18 }, () => 1000),
    transactionCheckInterval: checkInterval,
    reorderSends: true,
  })
  const latency = dice.pick([0, 2, 40])
  const fleet = makeFleet(cluster, loop, workload, () => dice.between(0, latency))
  const kinds: Array<Group> = [
    { name: "clustered", delivery: "cluster", ordered: false },
    { name: "ordered", delivery: "cluster", ordered: true },
    { name: "keyed", delivery: "cluster", ordered: "key", keys: dice.pick([undefined, 5]) },
  ]
  if (version === "5.5.1") kinds.push({ name: "popping", delivery: "pop", ordered: false })
  const kind = dice.pick(kinds)
  // A pop cannot be taken back, so under faults a POP group can miss a new member's first messages.
  const deploys = kind.delivery !== "pop" && dice.chance(0.2)
  const groups: Array<Group> = [
    { ...kind, tags: deploys ? ["paid"] : undefined, isRestless: !deploys && dice.chance(0.2) },
  ]
  const stage: Stage = { cluster, fleet, workload, layout, groups, done: new Set() }
  // RocketMQ 5 deletes the offsets with a topic, after which a member that starts from the latest rightly skips.
  const hasOperator = dice.chance(0.5)
  const drawn = hasOperator ? [...faults, ...operatorFaults, ...operatorFaults] : faults
  if (dice.chance(0.1)) groups.push({ name: "broadcast", delivery: "broadcast", ordered: dice.chance(0.5) })
  record({ type: "log", text: JSON.stringify({ version, ...shape, ...layout, isLong, latency, groups }) })

  const launchSome = Effect.fnUntraced(function* (role: Role, count: number) {
    const launched = yield* Effect.replicateEffect(fleet.launch(role), count)
    yield* Effect.forEach(launched, ({ health }) => health)
    return launched.map(({ process }) => process.name)
  })
  for (const group of groups) yield* launchSome(memberRole(dice, group, isLong, !hasOperator), dice.between(1, 3))
  const producers = dice.between(1, 2)
  const firstProducers = yield* launchSome(producerRole(dice, producers * (isLong ? 3000 : 900)), producers)

  const strike = Effect.fnUntraced(function* (fault: Fault) {
    const length = dice.between(1, isLong ? dice.pick([10_000, 70_000, 140_000]) : dice.pick([1000, 8000]))
    yield* Effect.sleep(dice.between(0, stormMillis))
    const [text, heal] = yield* fault(stage)
    record({ type: "fault", text })
    yield* Effect.sleep(length)
    record({ type: "fault", text: `healed: ${text}` })
    yield* heal
  })
  const sending = Effect.map(Effect.sleep(stormMillis * (isLong ? 5 : 1) + 2000), () => {
    workload.isSending = false
  })
  const chosen = [...Array.from({ length: dice.between(2, 8) }, () => dice.pick(drawn)), ...(deploys ? [deploy] : [])]
  yield* Effect.all([sending, ...chosen.map(strike)], { concurrency: "unbounded" })
  // Another fault may have brought an old member back.
  for (const instance of fleet.running) if (instance.role.next && stage.done.has("deploy")) yield* fleet.stop(instance)
  yield* Effect.sleep(Math.max(longestDelay, checkBackMillis + checkInterval))

  const observe = Effect.gen(function* () {
    const deadLetters: Record<string, Array<number>> = {}
    const members: Record<string, Array<string>> = {}
    for (const { name } of groups) {
      deadLetters[name] = (yield* cluster.deadLetters(name)).map(idOf)
      members[name] = [...fleet.running].flatMap(({ process, role }) => (role.name === name ? [process.name] : []))
    }
    const stored = (yield* cluster.messages(topic)).map(copyOf)
    const steadyProducers = layout.hasChanged ? [] : firstProducers
    const retryTopics = [`%RETRY%${kind.name}`, `%RETRY%${kind.name}_${topic}`]
    const retries = (yield* Effect.forEach(retryTopics, (name) => cluster.messages(name))).flat().map(copyOf)
    // A deleted retry topic can come back with no queues, and then no broker serves the retries that were waiting.
    const served = (yield* cluster.offsets(kind.name)).map(({ queue }) => `${queue.brokerName}/${queue.topic}/`)
    const isLeftOut = ({ queue }: Copy) =>
      stage.done.has("deleteGroup") && !served.some((start) => queue.startsWith(start))
    const unserved = retries.filter(isLeftOut).map(({ id }) => id)
    return { events, groups, stored, retries, unserved, deadLetters, members, steadyProducers } satisfies History
  })

  /** Why the run cannot end yet. */
  const unsettled = Effect.gen(function* () {
    for (const { delivery: mode, name } of groups) {
      if (mode !== "broadcast" && (yield* cluster.lag(name)) > 0) return `${name} has not committed everything`
    }
    for (const { health, process } of fleet.running) {
      const [problem] = (yield* health).problems
      if (problem !== undefined) return `${process.name} is not healthy: ${problem.message}`
    }
    const [violation] = [...calls({ events }), ...delivery(yield* observe)]
    return violation && `${violation.rule}: ${violation.text}`
  })
  const healedAt = loop.now
  let reason = yield* unsettled
  while (reason !== undefined && loop.now < healedAt + recoveryMillis * (isLong ? 4 : 1)) {
    yield* Effect.sleep(10_000)
    reason = yield* unsettled
  }

  const history = yield* observe
  yield* fleet.close
  const connections = yield* cluster.connections
  const violations: Array<Violation> = []
  if (reason !== undefined) violations.push({ rule: "no recovery", text: reason })
  if (connections > 0) violations.push({ rule: "left behind", text: `${connections} connections` })
  return { history, violations }
}, Effect.scoped)

/** The same seed gives the same run, event for event. */
export const simulate = (seed: number): Run => {
  const loop = new Loop()
  const events: Array<Event> = []
  const record = (fact: Fact) => void events.push({ at: loop.now, ...fact })
  const watch = makeWatch(record)
  const fiber = Effect.runForkWith(Context.merge(loop.context, watch.context))(
    Random.withSeed(play(loop, events, record), seed),
  )
  try {
    loop.run(() => fiber.pollUnsafe() !== undefined, 3_600_000)
  } catch (error) {
    // On Node's own event loop, this would have ended the process.
    record({ type: "defect", text: error instanceof Error ? (error.stack ?? "") : String(error) })
  }
  const exit = fiber.pollUnsafe()
  if (exit?._tag !== "Success") {
    const history = { events, groups: [], stored: [], deadLetters: {}, members: {}, steadyProducers: [] }
    const defects = check(history).filter(({ rule }) => rule === "defect")
    return { history, violations: [...defects, { rule: "no recovery", text: "the run did not reach its end" }] }
  }
  const { history } = exit.value
  const violations = [...check(history), ...exit.value.violations]
  if (watch.fibers > 0) violations.push({ rule: "left behind", text: `${watch.fibers} fibers` })
  if (loop.sleeping > 0) violations.push({ rule: "left behind", text: `${loop.sleeping} timers` })
  return { history, violations }
}
