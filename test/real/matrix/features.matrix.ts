/** One test for each row of the table in docs/compatibility.md. Each shows the feature at work, or its refusal. */
import { describe, expect, it } from "@effect/vitest"
import { DateTime, Effect, type Scope, Stream } from "effect"
import { Admin, Consumer, Producer, Reader, type RocketMQ, Subscription, Transaction } from "../../../src/index.ts"
import { captureLogs, member, numbers, send, sorted, texts, toQueue } from "../../consumer/support.ts"
import { readAll } from "../../producer/support.ts"
import { createTopic, eventually, onTarget, target, unique, until } from "../../support/target.ts"
import type {} from "./table.ts"

type Steps = Effect.Effect<unknown, unknown, RocketMQ.Services | Scope.Scope>

/** `cell` is what the table is to say. With "no" the steps must fail with UnsupportedFeatureError. */
const feature = (
  name: string,
  cell: string | boolean,
  steps: (topic: string, group: string) => Generator<Steps, void, never>,
) =>
  it.live(name, ({ task }) =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 1, brokers: 1 })
      const run = Effect.gen(() => steps(topic, unique("group")))
      if (cell === false) expect(yield* Effect.flip(run)).toMatchObject({ _tag: "UnsupportedFeatureError" })
      else yield* run
      task.meta.cell = cell === true ? "yes" : cell || "no"
    }).pipe(Effect.provide(captureLogs().layer), onTarget),
  )

const holds = (topic: string, count: number) => eventually(readAll(topic), (all) => all.length >= count)
const admin = Effect.provide(Admin, Admin.layer)
const isDirect = !target.isProxy

describe.concurrent("features", () => {
  feature("Sync, async, one-way and batch sends", true, function* (topic, group) {
    const producer = yield* Producer.make({ group })
    yield* producer.send({ topic, body: "0" })
    yield* (yield* producer.sendAsync({ topic, body: "1" })).await
    yield* producer.sendOneway({ topic, body: "2" })
    yield* producer.sendBatch(numbers(20, 3).map((body) => ({ topic, body })))
    expect(sorted(texts(yield* holds(topic, 23)))).toEqual(numbers(23))
  })

  feature("zlib, LZ4 and zstd bodies", true, function* (topic) {
    const body = "x".repeat(50_000)
    for (const compression of ["zlib", "lz4", "zstd"] as const) {
      yield* (yield* Producer.make({ group: unique("shop"), compression })).send({ topic, body })
    }
    expect(texts(yield* holds(topic, 3))).toEqual([body, body, body])
  })

  feature("Ordered sends and groups", true, function* (topic, group) {
    yield* send(topic, numbers(50), () => ({ orderKey: "key" }))
    const { handled } = yield* member({ topic, group, ordered: true })
    expect(texts(yield* until(handled, 50))).toEqual(numbers(50))
  })

  feature("`delayLevel`", true, function* (topic) {
    yield* send(topic, ["x"], () => ({ delayLevel: 1 }))
    const { bornAt, storedAt } = (yield* holds(topic, 1))[0]!
    expect(storedAt.epochMilliseconds - bornAt.epochMilliseconds).toBeGreaterThan(900)
  })

  feature("`deliverAt`", target.is5, function* (topic) {
    const deliverAt = new Date(Date.now() + 4000)
    yield* send(topic, ["x"], () => ({ deliverAt }))
    expect(DateTime.toEpochMillis((yield* holds(topic, 1))[0]!.storedAt)).toBeGreaterThan(deliverAt.getTime() - 2000)
  })

  feature("`recall`", target.hasRecall, function* (topic, group) {
    const producer = yield* Producer.make({ group })
    const time = Date.now() + 6000
    const { recallHandle } = yield* producer.send({ topic, body: "recalled", deliverAt: new Date(time) })
    yield* producer.recall(recallHandle ?? Buffer.from(`v1 ${topic} broker-a ${time} ID`).toString("base64url"))
    yield* producer.send({ topic, body: "kept", deliverAt: new Date(time + 1000) })
    expect(texts(yield* holds(topic, 1))).toEqual(["kept"])
  })

  feature("Transactions", isDirect || "late", function* (topic, group) {
    const transactions = [Transaction.check(topic, () => Effect.succeed("unknown"))]
    const producer = yield* Producer.make({ group, transactions })
    yield* Effect.ignore(producer.transaction({ topic, body: "dropped" }, Effect.fail(Transaction.rollback("no"))))
    yield* producer.transaction({ topic, body: "committed" }, Effect.void)
    expect(new Set(texts(yield* holds(topic, 1)))).toEqual(new Set(["committed"]))
  })

  feature("`request` and `reply`", target.hasReplies, function* (topic, group) {
    const producer = yield* Producer.make({ group })
    yield* Consumer.make(
      { group },
      Subscription.make(topic, (request) => producer.reply(request, "pong")),
    )
    expect((yield* producer.request({ topic, body: "ping" }, { timeout: "30 seconds" })).text).toBe("pong")
  })

  feature("`priority`", target.version === "5.5.1" && isDirect, function* (topic) {
    yield* send(topic, ["x"], () => ({ priority: 1 }))
    expect(yield* holds(topic, 1)).toMatchObject([{ priority: 1 }])
  })

  feature("Clustered groups, retries, dead letters", true, function* (topic, group) {
    const { seen } = yield* member({ topic, group, maxAttempts: 2, handler: () => Effect.fail("no") })
    yield* send(topic, ["x"])
    const deadLetters = Effect.orElseSucceed(readAll(Consumer.deadLetterTopic(group)), () => [])
    expect(texts(yield* eventually(deadLetters, ({ length }) => length > 0))).toEqual(["x"])
    expect(seen.map(({ attempt }) => attempt)).toEqual([1, 2])
  })

  feature("Broadcast groups", true, function* (topic, group) {
    const { handled } = yield* member({ topic, group, delivery: "broadcast", from: "earliest" })
    yield* send(topic, ["x"])
    expect(texts(yield* until(handled, 1))).toEqual(["x"])
  })

  feature("POP groups", target.hasPop, function* (topic, group) {
    const handler = ({ attempt }: { attempt: number }) => (attempt === 1 ? Consumer.retryAfter(1) : Effect.void)
    const { handled } = yield* member({ topic, group, delivery: "pop", handler })
    yield* send(topic, ["x"])
    expect(yield* until(handled, 1)).toMatchObject([{ text: "x", attempt: 2 }])
  })

  feature("Tag and SQL filters", true, function* (topic, group) {
    yield* send(topic, numbers(4), (n) => ({ tag: `t${n}`, properties: { n }, ...toQueue(topic)() }))
    const byTag = yield* member({ topic, group, tags: "t3" })
    const bySql = yield* member({ topic, group: unique("group"), sql: "n > 2" })
    expect([texts(yield* until(byTag.seen, 1)), texts(yield* until(bySql.seen, 1))]).toEqual([["3"], ["3"]])
  })

  feature("Reader, and starting at a time", true, function* (topic, group) {
    for (const body of numbers(3)) yield* Effect.delay(send(topic, [body]), 100)
    const [first] = yield* holds(topic, 3)
    const from = new Date(DateTime.toEpochMillis(first!.storedAt) + 1)
    expect(texts(yield* Stream.runCollect(Reader.stream({ topic, from, until: "end" })))).toEqual(["1", "2"])
    const { seen } = yield* member({ topic, group, from, ordered: true })
    expect(texts(yield* until(seen, 2))).toEqual(["1", "2"])
  })

  feature("A group's lag", true, function* (topic, group) {
    const { close, handled } = yield* member({ topic, group })
    yield* send(topic, ["0"])
    yield* Effect.andThen(until(handled, 1), close)
    yield* send(topic, ["1", "2"])
    yield* holds(topic, 3)
    expect((yield* (yield* admin).lag(group, { topic })).lag).toBe(2)
  })

  feature("Managing topics", isDirect, function* (topic) {
    expect(yield* (yield* admin).listTopics()).toContain(topic)
    yield* (yield* admin).deleteTopic(topic)
    expect(yield* (yield* admin).listTopics()).not.toContain(topic)
  })

  feature("Topic attributes", target.is5 && isDirect, function* (topic) {
    yield* (yield* admin).createTopic(`${topic}-fifo`, { queues: 1, attributes: { "message.type": "FIFO" } })
    expect(JSON.stringify(yield* (yield* admin).describeTopic(`${topic}-fifo`))).toContain('"message.type":"FIFO"')
  })

  feature("Looking up messages", isDirect, function* (topic) {
    yield* send(topic, ["x"], () => ({ keys: ["key"] }))
    const found = yield* eventually((yield* admin).messagesByKey(topic, "key"), ({ messages }) => messages.length > 0)
    expect(texts(found.messages)).toEqual(["x"])
  })
})
