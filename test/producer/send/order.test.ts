import { assert, it } from "@effect/vitest"
import { Effect, Fiber, Layer, Random, Result } from "effect"
import { TestClock } from "effect/testing"
import { Producer, QueueSelector } from "effect-rocketmq"
import { FakeCluster, Requests, TestRocketMQ } from "effect-rocketmq/testing"
import { message, open, test, texts, together, topic } from "../onFake.ts"
import { range } from "../support.ts"

const keyed = (orderKey: string, body: string) => ({ topic, orderKey, body })

for (const merge of [true, false]) {
  const count = merge ? 100_000 : 5000
  test(
    `first copies of ${count} sends keep call order through lost replies and retries (merge: ${merge})`,
    () =>
      Effect.gen(function* () {
        const [producer, cluster] = yield* open({ merge, timeout: "1 minute" })
        const random = yield* Random.withSeed(Random.Random, 7)
        const sometimes = () => random.nextDoubleUnsafe() < 0.01
        const lost = yield* cluster.intercept(Requests.Send, { disconnect: true, when: sometimes })
        const busy = yield* cluster.intercept(Requests.Send, { code: 2, when: sometimes })
        const send = (n: number) => Effect.result(producer.send(keyed(`key-${n % 100}`, String(n))))
        const fiber = yield* Effect.forkChild(Effect.forEach(range(count), send, together))
        while (fiber.pollUnsafe() === undefined) yield* TestClock.adjust(250)
        const results = yield* Fiber.join(fiber)

        const all = yield* cluster.messages(topic)
        const firstCopies = new Map(all.toReversed().map((stored) => [Number(stored.text), stored]))
        const last = new Map<number, number>()
        results.forEach((result, n) => {
          if (Result.isFailure(result)) return
          const { queue, queueOffset } = firstCopies.get(n)!
          if (queueOffset <= (last.get(n % 100) ?? -1) || queue.queueId !== result.success.queue.queueId)
            assert.fail(`${n} moved`)
          last.set(n % 100, queueOffset)
        })
        assert.isAbove(results.filter(Result.isSuccess).length, count * 0.9)
        assert.isAbove(all.length, firstCopies.size, "lost replies made duplicates")
        assert.isAbove((yield* lost.hits) * (yield* busy.hits), 0)
      }),
    { reorderSends: true },
  )
}

test(
  "a message that is not stored takes along those behind it with its key, and no others",
  () =>
    Effect.gen(function* () {
      const [producer, cluster] = yield* open()
      yield* cluster.intercept(Requests.Send, { code: 13, when: ({ body }) => Buffer.from(body).includes("bad") })
      const messages = [keyed("a", "a1"), keyed("a", "bad"), keyed("b", "b1"), keyed("a", "a3"), keyed("b", "b2")]
      const results = yield* Effect.forEach(messages, (sent) => Effect.result(producer.send(sent)), together)
      assert.deepEqual(yield* texts(cluster), ["a1", "b1", "b2"])
      const follower = results[3]!
      assert(Result.isFailure(follower) && follower.failure._tag === "SendError")
      assert.isFalse(follower.failure.mayBeStored)
      yield* producer.send(keyed("a", "a4"))
    }),
  { brokers: 1, topics: { [topic]: { queues: 1 } } },
)

test("a long queue of healthy traffic does not use up a message's time, but a failing one does", () =>
  Effect.gen(function* () {
    const [producer, cluster] = yield* open({ merge: false })
    const queue = { topic, brokerName: "broker-a", queueId: 0 }
    const sendAll = Effect.gen(function* () {
      const send = (n: number) => Effect.isSuccess(producer.send({ topic, queue, orderKey: String(n), body: "x" }))
      const fiber = yield* Effect.forkChild(Effect.forEach(range(20), send, together))
      yield* TestClock.adjust("21 seconds")
      return (yield* Fiber.join(fiber)).filter(Boolean).length
    })
    yield* cluster.intercept(Requests.Send, { code: 2, times: 1 })
    const slow = yield* cluster.intercept(Requests.Send, { delay: 1000 })
    assert.strictEqual(yield* sendAll, 20)
    yield* Effect.andThen(slow.remove, cluster.intercept(Requests.Send, { lose: "request" }))
    assert.strictEqual(yield* sendAll, 0)
  }))

test("an interrupted message that was still waiting is never sent", () =>
  Effect.gen(function* () {
    const [producer, cluster] = yield* open()
    yield* cluster.intercept(Requests.Send, { delay: 1000, times: 1 })
    yield* producer.sendAsync(keyed("a", "first"))
    yield* cluster.settle
    const waiting = yield* Effect.forkChild(producer.send(keyed("a", "second")))
    yield* cluster.settle
    yield* Fiber.interrupt(waiting)
    yield* TestClock.adjust(1000)
    yield* producer.send(keyed("a", "third"))
    assert.deepEqual(yield* texts(cluster), ["first", "third"])
  }))

test("when a broker leaves, its keys fail and the others stay put, until the grace is over", () =>
  Effect.gen(function* () {
    const [producer, cluster] = yield* open()
    const place = (key: number) =>
      Effect.match(producer.send(keyed(String(key), "x")), {
        onSuccess: ({ queue }) => `${queue.brokerName}#${queue.queueId}`,
        onFailure: ({ _tag }) => _tag,
      })
    const places = Effect.gen(function* () {
      const fiber = yield* Effect.forkChild(Effect.forEach(range(4), place, together))
      yield* TestClock.adjust("1 second")
      return yield* Fiber.join(fiber)
    })
    assert.deepEqual(yield* places, ["broker-a#0", "broker-a#1", "broker-b#0", "broker-b#1"])
    yield* cluster.stopBroker("broker-a")
    for (const _ of range(2)) {
      yield* TestClock.adjust("2 minutes")
      assert.deepEqual(yield* places, ["SendError", "SendError", "broker-b#0", "broker-b#1"])
    }
    yield* TestClock.adjust("4 minutes")
    assert.deepEqual(yield* places, ["broker-b#0", "broker-b#1", "broker-b#0", "broker-b#1"])
  }))

test("orderTopicConf fixes the queues", () =>
  Effect.gen(function* () {
    const [producer, cluster] = yield* open()
    const brokers = ["broker-a", "broker-b"]
    const body = {
      orderTopicConf: "broker-b:1;broker-a:2",
      brokerDatas: brokers.map((brokerName) => ({
        brokerName,
        cluster: "c",
        brokerAddrs: { 0: cluster.addresses[brokerName]! },
      })),
      queueDatas: brokers.map((brokerName) => ({ brokerName, perm: 6, readQueueNums: 2, writeQueueNums: 2 })),
    }
    yield* cluster.intercept(Requests.GetRoute, { reply: { body } })
    const results = yield* Effect.forEach(range(3), (key) => producer.send(keyed(String(key), "x")))
    assert.deepEqual(
      results.map(({ queue }) => `${queue.brokerName}#${queue.queueId}`),
      ["broker-b#0", "broker-a#0", "broker-a#1"],
    )
  }))

it.effect("a user's selector places every message in every mode, and its defect fails only that send", () => {
  const byBody = Layer.succeed(QueueSelector, {
    select: ({ message: { body }, queues }) => queues[Number(body)] ?? assert.fail("no such queue"),
    report: () => {},
  })
  return Effect.gen(function* () {
    const [producer, cluster] = [yield* Producer.make({ group: "g" }), yield* FakeCluster]
    const modes = [producer.send, producer.sendAsync, producer.sendOneway]
    const send = (n: number): Effect.Effect<unknown, unknown> => modes[n % 3]!({ topic, body: String(n % 4) })
    yield* Effect.forEach(range(120), send, together)
    assert.isTrue(yield* Effect.catchDefect(Effect.as(producer.send(message), false), () => Effect.succeed(true)))
    yield* cluster.settle
    const all = yield* cluster.messages(topic)
    assert.lengthOf(
      all.filter(({ queue, text }) => queue.queueId === Number(text)),
      120,
    )
  }).pipe(
    Effect.scoped,
    Effect.provide(TestRocketMQ.layer({ topics: { [topic]: { queues: 4 } } }, { QueueSelector: byBody })),
  )
})
