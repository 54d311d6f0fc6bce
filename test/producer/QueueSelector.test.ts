import { assert, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { type ProducerService, QueueSelector } from "effect-rocketmq"
import { Requests } from "effect-rocketmq/testing"
import hashes from "../vectors/hashes.json" with { type: "json" }
import { message, open, test, together, topic } from "./onFake.ts"
import { range } from "./support.ts"

const brokersUsed = (producer: ProducerService) =>
  Effect.map(
    Effect.forEach(range(4), () => producer.send(message)),
    (results) => [...new Set(results.map(({ queue }) => queue.brokerName))],
  )

for (const [name, layer] of Object.entries({ layer: QueueSelector.layer, layerRandom: QueueSelector.layerRandom })) {
  it.effect(`${name} gives a key the queue that Java gives it`, () =>
    Effect.gen(function* () {
      const { select } = yield* QueueSelector
      const rows = hashes.filter(({ kind }) => kind === "shardingKey")
      assert.isNotEmpty(rows)
      for (const { indexByQueueCount, key } of rows) {
        for (const [count, index] of Object.entries(indexByQueueCount!)) {
          const queues = range(Number(count)).map((queueId) => ({ topic, brokerName: "a", queueId }))
          assert.strictEqual(
            select({ message: { ...message, orderKey: key }, queues, failedBrokers: new Set(["a"]) }).queueId,
            index,
          )
        }
      }
    }).pipe(Effect.provide(layer)),
  )
}

test("sends take the queues in turn, one by one or in a burst", () =>
  Effect.gen(function* () {
    const [producer, cluster] = yield* open()
    yield* Effect.forEach(range(40), () => producer.send(message))
    yield* Effect.forEach(range(200), () => producer.send(message), together)
    const counts = new Map<string, number>()
    for (const { queue } of yield* cluster.messages(topic)) {
      counts.set(queue.brokerName + queue.queueId, (counts.get(queue.brokerName + queue.queueId) ?? 0) + 1)
    }
    assert.deepEqual([...counts.values()], [60, 60, 60, 60])
  }))

test("a frozen broker fails no send, is left alone while it is silent, and is used soon after it thaws", () =>
  Effect.gen(function* () {
    const [producer, cluster] = yield* open()
    assert.lengthOf(yield* brokersUsed(producer), 2)
    yield* cluster.freezeBroker("broker-a")
    const caught = yield* Effect.forkChild(brokersUsed(producer))
    yield* TestClock.adjust("3 seconds")
    assert.deepEqual(yield* Fiber.join(caught), ["broker-b"])
    for (const _ of range(9)) {
      yield* TestClock.adjust("10 seconds")
      assert.deepEqual(yield* brokersUsed(producer), ["broker-b"])
    }
    yield* cluster.startBroker("broker-a")
    yield* TestClock.adjust("2 seconds")
    assert.lengthOf(yield* brokersUsed(producer), 2)
  }))

for (const fault of [{ delay: 1500 }, { code: 14 }]) {
  test(`a broker is avoided for 2 seconds after ${JSON.stringify(fault)}`, () =>
    Effect.gen(function* () {
      const [producer, cluster] = yield* open()
      yield* cluster.intercept(Requests.Send, { ...fault, server: "broker-a", times: 1 })
      const caught = yield* Effect.forkChild(brokersUsed(producer))
      yield* TestClock.adjust(1500)
      yield* Fiber.join(caught)
      assert.deepEqual(yield* brokersUsed(producer), ["broker-b"])
      yield* TestClock.adjust(2000)
      assert.lengthOf(yield* brokersUsed(producer), 2)
    }))
}
