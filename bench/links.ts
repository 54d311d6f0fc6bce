/** Thin links, distant brokers and a busy broker. See docs/performance.md. */
import { Deferred, Effect, Layer, Logger, type Scope, Stream } from "effect"
import { Admin, Consumer, Producer, Reader, RocketMQ, Subscription } from "effect-rocketmq"
import { Requests } from "effect-rocketmq/testing"
import { plainPull } from "../src/cluster/offsets.ts"
import { storedSize } from "../src/protocol/StoredMessage.ts"
import { makeCall } from "../src/remoting/call.ts"
import { startCluster } from "../test/real/support/index.ts"
import type { Broker } from "./Broker.ts"
import { makeBody } from "./clients/protocol.ts"
import type { Link } from "./link.ts"

const size = 1024
const seconds = 10
const kinds = ["send", "clustered", "ordered", "POP", "Reader"] as const
const shapes = [100_000, 1_000_000, 10_000_000].flatMap((rate) =>
  [1, 200].map((roundTrip) => [rate, roundTrip] as const),
)
// A body in a batch has about this much beside it: its id, its cluster and their lengths.
const sendOverhead = 90
let groups = 0

/** Runs a client of its own, and fails if it warns of anything or ends unhealthy. */
const withClient = <A>(
  nameServers: string,
  work: Effect.Effect<A, unknown, RocketMQ.Services | Scope.Scope>,
): Promise<A> => {
  const warnings: Array<unknown> = []
  const logger = Logger.make(({ logLevel, message }) => logLevel !== "Info" && warnings.push(message))
  return Effect.tap(Effect.scoped(work), () =>
    Effect.flatMap(RocketMQ.health, ({ ok }) => (ok && warnings.length === 0 ? Effect.void : Effect.die(warnings))),
  ).pipe(Effect.provide(Layer.provideMerge(RocketMQ.layer({ nameServers }), Logger.layer([logger]))), Effect.runPromise)
}

const send = Effect.fnUntraced(function* (topic: string, count: number, fields: { delayLevel?: number } = {}) {
  const producer = yield* Producer.make({ group: "bench" })
  const body = makeBody(size)
  yield* producer.send({ topic, body, ...fields })
  const started = performance.now()
  yield* Effect.replicateEffect(producer.sendAsync({ topic, body, ...fields }), count - 1, { discard: true })
  yield* producer.flush
  return performance.now() - started
})

/** Timed from the first message. */
const receive = Effect.fnUntraced(function* (kind: (typeof kinds)[number], topic: string, count: number) {
  const done = yield* Deferred.make<number>()
  const seen = new Set<string>()
  let started = 0
  const note = ({ messageId }: { readonly messageId: string }): void => {
    started ||= performance.now()
    if (seen.add(messageId).size === count) Deferred.doneUnsafe(done, Effect.succeed(performance.now() - started))
  }
  if (kind === "Reader") yield* Stream.runDrain(Stream.map(Reader.stream({ topic, until: "end" }), note))
  else {
    const options = {
      group: `link-${groups++}`,
      ordered: kind === "ordered",
      delivery: kind === "POP" ? "pop" : "cluster",
    } as const
    yield* Consumer.make(
      options,
      Subscription.make(topic, (message) => Effect.sync(() => note(message))),
    )
  }
  return yield* Deferred.await(done)
})

const percent = (share: number): string => `${Math.round(share * 100)}%`

/** For each way of working, the share of the link that carried messages, and in brackets the other bytes. */
export const linkTable = async (broker: Broker, link: Link, scale: number): Promise<string> => {
  const rows: Array<string> = []
  for (const [bytesPerSecond, roundTrip] of shapes) {
    const count = Math.ceil(((bytesPerSecond * seconds) / size) * scale) + 1
    const [topic = ""] = await broker.createTopics(1, 4)
    Object.assign(link, { bytesPerSecond, roundTrip })
    const cells: Array<string> = []
    let wireSize = size + sendOverhead
    for (const kind of kinds) {
      Object.assign(link.moved, { up: 0, down: 0 })
      const millis = await withClient(
        link.nameServer,
        kind === "send" ? send(topic, count) : receive(kind, topic, count),
      )
      const moved = link.moved[kind === "send" ? "up" : "down"]
      const share = (count * wireSize * 1000) / millis / bytesPerSecond
      cells.push(`${percent(share)} (${percent(1 - (count * wireSize) / moved)})`)
      if (kind !== "send") continue
      await broker.expectStored([topic], count)
      const pull = { consumerGroup: "bench", topic, queueId: 0, queueOffset: 0, maxMsgNums: 32, ...plainPull }
      const { body } = await withClient(
        broker.nameServer,
        Effect.flatMap(makeCall, (call) => call(broker.address, Requests.Pull, pull)),
      )
      wireSize = storedSize(body.at(-1)!)
    }
    rows.push(`| ${(bytesPerSecond / 1000).toLocaleString("en")} | ${roundTrip} | ${cells.join(" | ")} |`)
    console.error(rows.at(-1))
  }
  const head = `| kB a second | Round trip, ms | ${kinds.join(" | ")} |\n${"| --: ".repeat(kinds.length + 2)}|`
  return `### Thin and distant links\n\n${head}\n${rows.join("\n")}\n`
}

/** A broker with one send thread, room for four requests, and a synchronous flush. No send may fail. */
export const busyTable = async (scale: number): Promise<string> => {
  const brokerConfig = { flushDiskType: "SYNC_FLUSH", sendMessageThreadPoolNums: 1, sendThreadPoolQueueCapacity: 4 }
  const cluster = await startCluster({ version: "5.5.1", brokers: 1, brokerConfig })
  const rows: Array<string> = []
  try {
    for (const [name, full, fields] of [
      ["delayed", 5000, { delayLevel: 1 }],
      ["merged", 50_000, {}],
    ] as const) {
      const [count, tally] = [Math.ceil(full * scale), { requests: 0, busy: 0 }]
      const client = RocketMQ.layer({
        nameServers: cluster.nameServer,
        requestHook: (_, command, next) =>
          command.code !== Requests.Send.code
            ? next(command)
            : Effect.tap(
                Effect.suspend(() => (tally.requests++, next(command))),
                ({ code }) => Effect.sync(() => (tally.busy += Number(code === 2))),
              ),
      })
      const [millis, stored] = await Effect.gen(function* () {
        const admin = yield* Admin
        yield* admin.createTopic(name, { queues: 4 })
        const took = yield* Effect.tap(send(name, count, fields), Effect.sleep(3000))
        return [
          took,
          (yield* admin.describeTopic(name)).queues.reduce((sum, { maxOffset }) => sum + maxOffset, 0),
        ] as const
      }).pipe(Effect.scoped, Effect.provide(Layer.provideMerge(Admin.layer, client)), Effect.runPromise)
      const figures = [count, tally.requests, tally.busy, stored - count, Math.round((count / millis) * 1000)]
      rows.push(`| ${name} | ${figures.map((figure) => figure.toLocaleString("en")).join(" | ")} |`)
    }
  } finally {
    await cluster.stop()
  }
  const head = `| Async sends | Acknowledged | Requests | Refused as busy | Stored twice | A second |\n| --- ${"| --: ".repeat(5)}|`
  return `### A busy broker\n\n${head}\n${rows.join("\n")}\n`
}
