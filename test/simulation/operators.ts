/** What people do to a running system: operators, deploys, and an application's own mistakes. */
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import { Admin, RocketMQ, Transport } from "../../src/index.ts"
import { makeCall } from "../../src/remoting/call.ts"
import { type Request, Requests } from "../../src/testing/index.ts"
import { type Fault, reset, type Stage, victim } from "./faults.ts"
import type { Cut } from "./History.ts"
import { copyOf, topic } from "./Workload.ts"

/** Does what it can. The faults of the run hold an operator up too. */
const asOperator = ({ cluster }: Stage, work: Effect.Effect<unknown, unknown, RocketMQ.Services | Admin>) => {
  const transport = Layer.succeed(Transport, cluster.transport("operator"))
  const client = RocketMQ.layer({ nameServers: cluster.nameServers }, { Transport: transport })
  return Effect.isSuccess(Effect.provide(work, Layer.provideMerge(Admin.layer, client)))
}

const tell = <In>(stage: Stage, server: string, request: Request<In, unknown>, input: In) =>
  asOperator(
    stage,
    Effect.flatMap(makeCall, (call) => call(stage.cluster.addresses[server] ?? "", request, input)),
  )

/** Until each master has done it, and after any earlier request that a fault holds up. */
const tellForSure = <In>(stage: Stage, request: Request<In, unknown>, input: In) =>
  Effect.forEach(stage.cluster.brokers, (name) =>
    Effect.repeat(Effect.delay(tell(stage, name, request, input), 1000), { until: (isDone) => isDone }),
  )

const everyCopy = Effect.fnUntraced(function* ({ cluster, groups }: Stage) {
  const own = groups.flatMap(({ name }) => [`%RETRY%${name}`, `%RETRY%${name}_${topic}`, `%DLQ%${name}`])
  const topics = [topic, ...own, "SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC"]
  return (yield* Effect.forEach(topics, (name) => cluster.messages(name))).flat().map(copyOf)
}, Effect.orDie)

/** Runs something that destroys messages at once, and notes what it destroyed. */
const cutting = (text: string, cut: (stage: Stage) => Effect.Effect<Effect.Effect<unknown>>): Fault =>
  Effect.fnUntraced(function* (stage) {
    if (stage.done.has("cut")) return yield* reset(stage)
    stage.done.add("cut")
    stage.layout.hasChanged = true
    const before = yield* everyCopy(stage)
    const heal = yield* cut(stage)
    const left = new Set((yield* everyCopy(stage)).map(({ offset, queue }) => `${queue} ${offset}`))
    const gone = before.filter(({ offset, queue }) => !left.has(`${queue} ${offset}`))
    const reused: Record<string, Cut["reused"][string]> = {}
    for (const { offset, queue } of gone) {
      const [from, to] = reused[queue] ?? [offset, offset]
      reused[queue] = [Math.min(from, offset), Math.max(to, offset + 1)]
    }
    stage.workload.record({ type: "cut", destroyed: gone.map(({ id }) => id), reused })
    return [text, heal] as const
  })

const recreateTopic = cutting("delete the topic, and make it again", ({ cluster, layout, workload }) => {
  const create = Effect.suspend(() => Effect.orDie(cluster.createTopic(topic, { queues: layout.queues })))
  return Effect.as(Effect.andThen(cluster.deleteTopic(topic), workload.dice.chance(0.5) ? create : Effect.void), create)
})

// As `mqadmin deleteSubGroup` does, but the dead letters stay for the checker. Heartbeats make the group again.
const deleteGroup = cutting("delete the group", (stage) => {
  const groupName = stage.groups[0]?.name ?? ""
  stage.done.add("deleteGroup")
  const deleted = Effect.forEach(stage.cluster.brokers, (name) =>
    tell(stage, name, Requests.DeleteGroup, { groupName }),
  )
  return Effect.as(stage.cluster.deleteTopic(`%RETRY%${groupName}`), deleted)
})

const cutPower = cutting("cut a broker's power", ({ cluster, workload: { dice, record } }) => {
  const broker = dice.pick(cluster.brokers)
  const noteStart = Effect.sync(() => record({ type: "brokerStart", broker }))
  const heal = Effect.andThen(noteStart, cluster.startBroker(broker))
  return Effect.as(Effect.andThen(noteStart, cluster.cutPower(broker, dice.between(1, 12))), heal)
})

const editGroup: Fault = (stage) => {
  const groupName = stage.groups[0]?.name ?? ""
  const edit = stage.workload.dice.pick([{ retryQueueNums: 0 }, { retryQueueNums: 4 }, { consumeEnable: false }])
  const body = { groupName, ...edit }
  return Effect.as(tellForSure(stage, Requests.CreateGroup, { body }), [
    `edit the group: ${JSON.stringify(edit)}`,
    tellForSure(stage, Requests.CreateGroup, { body: { groupName } }),
  ])
}

const changePermission: Fault = (stage) => {
  const permission = stage.workload.dice.pick([2, 4])
  const set = (value: number) =>
    tellForSure(stage, Requests.UpdateBrokerConfig, { body: Buffer.from(`brokerPermission=${value}`) })
  stage.layout.hasChanged = true
  return Effect.as(set(permission), [`set brokerPermission to ${permission}`, set(6)])
}

const resetOffsets: Fault = (stage) => {
  const work = Admin.use((admin) => admin.resetOffsets(stage.groups[0]?.name ?? "", { topic, to: "earliest" }))
  return Effect.as(asOperator(stage, work), ["reset the group to the start", Effect.void])
}

const jumpClock: Fault = (stage) =>
  Effect.sync(() => {
    const process = victim(stage)?.process
    const skew = stage.workload.dice.between(-3_600_000, 3_600_000)
    if (process !== undefined) process.skew = skew
    return [`move the clock of ${process?.name} to ${skew} ms`, Effect.void]
  })

const breakHook: Fault = (stage) =>
  Effect.sync(() => {
    const process = victim(stage)?.process ?? { name: "nobody", defects: 0 }
    process.defects = stage.workload.dice.pick([0.05, 0.5])
    return [`make the hook of ${process.name} throw`, Effect.sync(() => (process.defects = 0))]
  })

/** A new member starts beside the old ones, which stop later. */
export const deploy: Fault = Effect.fnUntraced(function* (stage) {
  const { done, fleet, groups, workload } = stage
  const next = [...fleet.running].find(({ role }) => role.next)?.role.next
  if (next === undefined || done.has("deploy")) return yield* reset(stage)
  done.add("deploy")
  const { fiber, health } = yield* fleet.launch(next)
  yield* Effect.raceFirst(health, Effect.exit(Fiber.join(fiber)))
  workload.record({ type: "deploy", group: groups[0]?.name ?? "" })
  const stopOld = Effect.suspend(() =>
    Effect.forEach(
      [...fleet.running].filter(({ role }) => role.next),
      fleet.stop,
    ),
  )
  return ["deploy a new tag", stopOld] as const
})

export const operatorFaults: ReadonlyArray<Fault> = [
  recreateTopic,
  recreateTopic,
  deleteGroup,
  cutPower,
  cutPower,
  editGroup,
  editGroup,
  changePermission,
  resetOffsets,
  jumpClock,
  breakHook,
]
