import { expect, it } from "@effect/vitest"
import { Cause, Effect, Exit, Logger, Schema } from "effect"
import { TestClock } from "effect/testing"
import assert from "node:assert"
import { Consumer, Subscription, Topic } from "../../src/index.ts"
import { FakeCluster, TestRocketMQ } from "../../src/testing/index.ts"

const Orders = Topic.make("orders", Schema.Struct({ id: Schema.BigInt }), {
  tag: "paid",
  orderKey: ({ id }) => `${id}`,
})

const run = <A, E>(
  handler: () => Effect.Effect<unknown, unknown>,
  then: (cluster: FakeCluster["Service"]) => Effect.Effect<A, E, FakeCluster>,
) =>
  Effect.gen(function* () {
    const cluster = yield* FakeCluster
    yield* Consumer.make({ group: "billing" }, Subscription.make("orders", handler))
    yield* cluster.put({ topic: "orders", body: "a" })
    return yield* then(cluster)
  }).pipe(
    Effect.scoped,
    Effect.provide(TestRocketMQ.layer({ topics: { orders: { queues: 1 } } })),
    Effect.provide(Logger.layer([])),
    Effect.exit,
  )

const namesOf = (exit: Exit.Exit<unknown, unknown>) =>
  Exit.isFailure(exit)
    ? exit.cause.reasons.map((reason) => Cause.isDieReason(reason) && (reason.defect as Error).name)
    : []

for (const [name, handler] of Object.entries({
  expect: () => Effect.sync(() => expect(1).toBe(2)),
  "node:assert in a promise": () => Effect.tryPromise(async () => assert.equal(1, 2)),
})) {
  it.effect(`a failed ${name} in a handler fails caughtUp, or else the closing, once`, () =>
    Effect.gen(function* () {
      expect(namesOf(yield* run(handler, (cluster) => cluster.caughtUp("billing")))).toEqual(["AssertionError"])
      expect(namesOf(yield* run(handler, (cluster) => cluster.settle))).toEqual(["AssertionError"])
    }),
  )
}

it.effect("failures lists each failed run, which fails no test, and delayed lists the retry", () =>
  Effect.gen(function* () {
    const look = (cluster: FakeCluster["Service"]) =>
      Effect.andThen(
        TestClock.adjust("10 seconds"),
        Effect.all([TestRocketMQ.failures, cluster.delayed(), cluster.delayed("orders")]),
      )
    const [failures, delayed, ofOrders] = yield* yield* run(() => Effect.fail("declined"), look)
    expect(
      failures.map(({ cause, group, message }) => [group, message.text, message.attempt, Cause.squash(cause)]),
    ).toEqual([
      ["billing", "a", 1, "declined"],
      ["billing", "a", 2, "declined"],
    ])
    expect([delayed, ofOrders]).toMatchObject([[{ text: "a", topic: "orders", attempt: 3 }], []])
  }),
)

it("received makes what a handler would get", () => {
  const plain = TestRocketMQ.received(
    { topic: "orders", body: "é", keys: ["k"], properties: { a: "1" } },
    { attempt: 3 },
  )
  expect(plain).toMatchObject({ topic: "orders", text: "é", keys: ["k"], properties: { a: "1" }, attempt: 3 })
  const typed = TestRocketMQ.received(Orders, { id: 7n })
  expect(typed).toMatchObject({ value: { id: 7n }, text: `{"id":"7"}`, tag: "paid", orderKey: "7", attempt: 1 })
  expect(typed.messageId).not.toBe(plain.messageId)
  expect(() => TestRocketMQ.received({ topic: "orders", body: "" })).toThrow(/empty/)
})
