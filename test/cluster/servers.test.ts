/** What the matrix shows on real servers, in the cases that need a clock to be held. */
import { expect } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { Producer } from "../../src/index.ts"
import { Requests } from "../../src/testing/index.ts"
import { member, names, numbers, onFake, send, settle, texts } from "../consumer/support.ts"

onFake(
  "a key's later sends do not pass those that wait in a queue that was removed",
  { topics: { orders: { queues: 8 } } },
  function* (cluster) {
    const producer = yield* Producer.make({ group: "shop" })
    const sendOne = (body: string) => producer.send({ topic: "orders", body, orderKey: "g" })
    expect((yield* sendOne("0")).queue.queueId).toBe(7)
    yield* cluster.createTopic("orders", { queues: 2 })
    const refused = yield* Effect.forkChild(sendOne("1"))
    yield* settle
    const later = yield* Effect.forkChild(sendOne("2"))
    yield* TestClock.adjust("2 seconds")
    expect(
      (yield* Fiber.joinAll([refused, later])).map(({ queue, queueOffset }) => [queue.queueId, queueOffset]),
    ).toEqual([
      [1, 0],
      [1, 1],
    ])
  },
)

for (const delivery of ["cluster", "pop"] as const) {
  onFake(`a ban stops a running member within a minute, until it is lifted: ${delivery}`, {}, function* (cluster) {
    const a = yield* member({ ...names, delivery })
    const remark = "the consumer group[billing] is forbidden for topic[orders]"
    const ban = yield* cluster.intercept(Requests.LitePull, { code: 16, remark })
    yield* TestClock.adjust("90 seconds")
    expect((yield* Effect.flip(a.consumer.failure)).message).toContain(remark)
    yield* send("orders", numbers(3), () => ({ orderKey: "k" }))
    yield* TestClock.adjust("30 seconds")
    expect(a.seen).toEqual([])
    yield* ban.remove
    yield* TestClock.adjust("10 seconds")
    expect([texts(a.handled), yield* a.problems]).toEqual([numbers(3), []])
  })
}

onFake(
  "a missing group fails the consumer, which reads once it is created",
  { autoCreateGroups: false },
  function* (cluster) {
    yield* send("orders", ["x"])
    const a = yield* member(names)
    yield* TestClock.adjust("2 seconds")
    expect(yield* Effect.flip(a.consumer.failure)).toMatchObject({ code: 26 })
    yield* cluster.createGroup(names.group)
    yield* TestClock.adjust("10 seconds")
    expect([texts(a.handled), yield* a.problems]).toEqual([["x"], []])
  },
)

for (const slaveReads of [undefined, true, false]) {
  onFake(`a 5.x slave with slaveReads: ${slaveReads}`, { slaves: true, slaveReads }, function* (cluster, logs) {
    const a = yield* member(names)
    yield* Effect.andThen(settle, a.consumer.pause)
    yield* TestClock.adjust("30 seconds")
    yield* cluster.stopBroker("broker-a")
    yield* a.consumer.resume
    yield* TestClock.adjust("10 seconds")
    expect(logs.filter((line) => line.includes("slaveReadEnable"))).toHaveLength(slaveReads === undefined ? 1 : 0)
    expect(logs.some((line) => line.includes("REJECTREQUEST"))).toBe(slaveReads === false)
  })
}

for (const sqlFilters of [undefined, true]) {
  onFake(`SQL filters with sqlFilters: ${sqlFilters}`, { sqlFilters }, function* (_, logs) {
    yield* member({ ...names, sql: "n > 1" })
    yield* settle
    expect(logs.filter((line) => line.includes("enablePropertyFilter"))).toHaveLength(sqlFilters ? 0 : 1)
  })
}
