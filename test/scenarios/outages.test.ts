/** Outages that have broken other RocketMQ clients. */
import { expect } from "@effect/vitest"
import { Effect, Layer } from "effect"
import { TestClock } from "effect/testing"
import { Producer, ResponseCode, RocketMQ, Transaction } from "../../src/index.ts"
import { Requests, TestRocketMQ } from "../../src/testing/index.ts"
import { collect, queueOn, scenario, texts, topic } from "./support.ts"

scenario("a client outlives a restart of every server, and reports it meanwhile", {}, function* (cluster) {
  const producer = yield* Producer.make({ group: "checkout" })
  const handled = yield* collect
  yield* cluster.stopBroker("broker-a")
  yield* cluster.stopNameServer()
  yield* TestClock.adjust("40 seconds")
  const kinds = (yield* RocketMQ.health).problems.map(({ kind }) => kind)
  expect(kinds).toEqual(expect.arrayContaining(["NameServerUnreachable", "BrokerUnreachable"]))

  yield* cluster.startNameServer()
  yield* cluster.startBroker("broker-a")
  yield* producer.send({ topic, body: "after" })
  yield* TestClock.adjust("5 seconds")
  expect(texts(handled)).toEqual(["after"])
  expect((yield* RocketMQ.health).problems).toEqual([])
})

scenario("no send fails when a master in the cached route stops", { brokers: 2 }, function* (cluster) {
  const producer = yield* Producer.make({ group: "checkout" })
  yield* producer.send({ topic, body: "before" })
  yield* cluster.stopBroker("broker-a")
  const results = yield* Effect.replicateEffect(producer.send({ topic, body: "after" }), 6)
  expect(results.map(({ queue }) => queue.brokerName)).toEqual(Array(6).fill("broker-b"))
})

scenario("a send that one broker is too busy for goes to the other", { brokers: 2 }, function* (cluster) {
  const producer = yield* Producer.make({ group: "checkout" })
  const busy = yield* cluster.intercept(Requests.Send, { server: "broker-a", code: ResponseCode.SystemBusy })
  const results = yield* Effect.replicateEffect(producer.send({ topic, body: "x" }), 4)
  expect(yield* busy.hits).toBeGreaterThan(0)
  expect(results.map(({ queue }) => queue.brokerName)).toEqual(Array(4).fill("broker-b"))
})

scenario("the queues of a broker that stopped and started are read again", { brokers: 3 }, function* (cluster) {
  const handled = yield* collect
  yield* cluster.stopBroker("broker-b")
  yield* TestClock.adjust("1 minute")
  yield* cluster.startBroker("broker-b")
  yield* cluster.put({ topic, body: "back", queue: queueOn("broker-b") })
  yield* TestClock.adjust("5 seconds")
  expect(texts(handled)).toEqual(["back"])
})

scenario(
  "fifty commits that time out on one broker delay neither routes nor the other's commits",
  { brokers: 2, topics: { [topic]: { queues: 50, brokers: ["broker-a"] } } },
  function* (cluster) {
    const handled = yield* collect
    yield* cluster.settle
    const lost = yield* cluster.intercept(Requests.CommitOffset, { server: "broker-a", lose: "request" })
    for (let id = 0; id < 50; id++) yield* cluster.put({ topic, body: "old", queue: queueOn("broker-a", id) })
    yield* cluster.createTopic(topic, { queues: 1, brokers: ["broker-b"] })
    yield* cluster.put({ topic, body: "new", queue: queueOn("broker-b") })
    yield* TestClock.adjust("32 seconds")

    expect(yield* lost.hits).toBeGreaterThanOrEqual(50)
    expect(texts(handled)).toContain("new")
    expect(yield* cluster.offsets("billing")).toContainEqual({
      queue: queueOn("broker-b"),
      committed: 1,
      end: 1,
      lag: 0,
    })
    yield* lost.remove
    yield* TestClock.adjust("5 seconds")
    expect(yield* cluster.lag("billing")).toBe(0)
  },
)

scenario("a producer that restarts and sends nothing is asked about its open transaction", {}, function* (cluster) {
  const options = {
    group: "checkout",
    transactions: [Transaction.check(topic, () => Effect.succeed("commit" as const))],
  }
  yield* Producer.use((producer) =>
    Effect.flip(producer.transaction({ topic, body: "open" }, Effect.fail("lost"))),
  ).pipe(Effect.provide(Layer.provide(Producer.layer(options), TestRocketMQ.layerClient())))
  expect(yield* cluster.messages(topic)).toEqual([])
  yield* Producer.make(options)
  yield* TestClock.adjust("2 minutes")
  expect(texts(yield* cluster.messages(topic))).toEqual(["open"])
})
