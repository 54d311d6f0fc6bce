import { expect } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { type ClientOptions, Command, Producer } from "../../src/index.ts"
import { Requests } from "../../src/testing/index.ts"
import { member, names, numbers, onFake, settle, texts } from "../consumer/support.ts"

const { topic } = names
const busy = { code: 2, remark: "[OVERLOAD]system busy, start flow control for a while" }

const sendAll = Effect.fnUntraced(function* (count: number, fields: object = {}) {
  const producer = yield* Producer.make({ group: "shop" })
  for (const body of numbers(count)) yield* producer.sendAsync({ topic, body, ...fields })
  yield* producer.flush
})

onFake("no send fails at a broker that is busy for three seconds", {}, function* (cluster) {
  const { remove } = yield* cluster.intercept(Requests.Send, busy)
  const sending = yield* Effect.forkChild(sendAll(2000))
  yield* Effect.andThen(TestClock.adjust("3 seconds"), remove)
  yield* TestClock.adjust("5 seconds")
  yield* Fiber.join(sending)
  expect(yield* cluster.messages(topic)).toHaveLength(2000)
})

// One thread that takes 2 ms, and room for four more.
const pool = { held: 0, requests: 0 }
const smallPool: ClientOptions["requestHook"] = (_, command, next) => {
  if (command.code !== Requests.Send.code) return next(command)
  pool.requests++
  if (pool.held >= 5) return Effect.delay(Effect.succeed(Command.make(busy)), 1)
  return Effect.ensuring(
    Effect.delay(next(command), 2 * ++pool.held),
    Effect.sync(() => pool.held--),
  )
}

onFake("the window shrinks to what a broker can take", { client: { requestHook: smallPool } }, function* () {
  const sending = yield* Effect.forkChild(sendAll(1000, { delayLevel: 1 }))
  yield* TestClock.adjust("10 seconds")
  yield* Fiber.join(sending)
  expect(pool.requests).toBeLessThan(1100)
})

onFake("failed async sends cost a few log lines", {}, function* (cluster, logs) {
  yield* cluster.intercept(Requests.Send, { code: 14, remark: "service not available now, maybe disk full" })
  const sending = yield* Effect.forkChild(Effect.flip(sendAll(3000)))
  yield* TestClock.adjust("9 seconds")
  expect((yield* Fiber.join(sending)).message).toContain("disk full")
  expect(logs.filter((line) => line.includes("An async send failed"))).toHaveLength(10)
})

onFake("a reply that takes longer than its deadline to arrive is not asked for again", {}, function* (cluster) {
  const a = yield* member(names)
  yield* Effect.andThen(settle, cluster.slowLink({ bytesPerSecond: 50_000 }))
  yield* cluster.put({ topic, body: "x".repeat(3_000_000) })
  yield* TestClock.adjust("65 seconds")
  const pulls = (yield* cluster.requests(Requests.Pull)).filter(
    ({ input }) => input.topic === topic && input.queueOffset === 0,
  )
  expect([texts(a.seen).length, pulls.length, yield* a.problems]).toEqual([1, 2, []])
})

onFake("a large send on a thin link is stored once, on its first connection", { brokers: 2 }, function* (cluster) {
  const producer = yield* Producer.make({ group: "shop", compression: "none", timeout: "1 minute" })
  yield* producer.send({ topic, body: "first" })
  yield* cluster.slowLink({ bytesPerSecond: 100_000, roundTrip: 100 })
  const sending = yield* Effect.forkChild(producer.send({ topic, body: "x".repeat(3_000_000) }))
  yield* TestClock.adjust("1 minute")
  yield* Fiber.join(sending)
  expect(yield* cluster.requests(Requests.Send)).toHaveLength(2)
})

onFake("a batch that a sole broker stored and never answered is tried again in time", {}, function* (cluster) {
  yield* cluster.intercept(Requests.Send, { lose: "reply", times: 1, when: ({ batch }) => batch === true })
  const sending = yield* Effect.forkChild(sendAll(2000))
  yield* TestClock.adjust("4 seconds")
  yield* Fiber.join(sending)
  expect(new Set(texts(yield* cluster.messages(topic))).size).toBe(2000)
})
