/** A send ends as it would alone, and what its error says is true. */
import { assert, describe, expect, it } from "@effect/vitest"
import { Cause, Deferred, Effect, Exit, Fiber, Layer, Schedule, Schema, Scope } from "effect"
import { TestClock } from "effect/testing"
import { Producer, RocketMQ, RouteCache, Topic, Transaction, Validators } from "../../../src/index.ts"
import { FakeCluster, Requests, TestRocketMQ } from "../../../src/testing/index.ts"
import { withWallClock } from "../../support/clock.ts"
import { message, open, test, texts, together, topic } from "../onFake.ts"
import { range, scripted, stored } from "../support.ts"

for (const [version, merges] of [
  [372, true],
  [373, false],
  [392, false],
  [393, true],
] as const) {
  it.effect(`a broker of version ${version} ${merges ? "gets" : "never gets"} a batch`, () => {
    const batches: Array<boolean> = []
    const layer = TestRocketMQ.layer({
      client: {
        requestHook: (_, command, next) => {
          if (command.code === Requests.Send.code) batches.push(Requests.Send.decode(command).batch === true)
          return Effect.map(next(command), (reply) => ({ ...reply, version }))
        },
      },
      topics: { [topic]: {} },
    })
    return Effect.gen(function* () {
      const [producer, cluster] = yield* open()
      yield* Effect.forEach(range(40), () => producer.send(message), together)
      yield* producer.sendBatch(range(40).map((n) => ({ topic, body: `${n}`, orderKey: "k" })))
      expect(batches.includes(true)).toBe(merges)
      expect((yield* texts(cluster)).slice(40)).toEqual(range(40).map(String))
    }).pipe(Effect.scoped, Effect.provide(layer))
  })
}

for (const code of [1, 2]) {
  test(`DLedger's quorum timeout under code ${code} may be stored`, () =>
    Effect.gen(function* () {
      const [producer, cluster] = yield* open()
      yield* cluster.intercept(Requests.Send, { code, remark: "[PC_SYNCHRONIZED]broker busy, start flow control" })
      const send = yield* Effect.forkChild(Effect.flip(producer.send(message)))
      yield* TestClock.adjust("5 seconds")
      expect(yield* Fiber.join(send)).toMatchObject({ _tag: "SendError", mayBeStored: true })
    }))
}

test("messages that waited for a lone one that timed out are known not to be stored", () =>
  Effect.gen(function* () {
    const [producer, cluster] = yield* open()
    yield* cluster.intercept(Requests.Send, { lose: "reply" })
    const keyed = { ...message, orderKey: "k" }
    const sends = yield* Effect.forkChild(Effect.forEach(range(3), () => Effect.flip(producer.send(keyed)), together))
    yield* TestClock.adjust("11 seconds")
    expect(yield* Fiber.join(sends)).toMatchObject([
      { mayBeStored: true },
      { mayBeStored: false },
      { mayBeStored: false },
    ])
    expect(yield* texts(cluster)).toHaveLength(1)
  }))

it.effect("a value that its Schema refuses is not sent, whatever Validators says", () =>
  Effect.gen(function* () {
    const [producer, cluster] = yield* open()
    const error = yield* Effect.flip(producer.publish(Topic.make(topic, Schema.Int), 1.5))
    expect([error._tag, yield* texts(cluster)]).toEqual(["InvalidMessageError", []])
  }).pipe(
    Effect.scoped,
    Effect.provide(
      TestRocketMQ.layer(
        { version: "4.9.3", topics: { [topic]: {} } },
        {
          Validators: Layer.succeed(Validators, {
            checkGroup: () => Effect.void,
            checkTopic: () => Effect.void,
            checkMessage: () => Effect.void,
          }),
        },
      ),
    ),
  ),
)

test("a caller that is interrupted while its message waits leaves the later ones of its key alone", () =>
  Effect.gen(function* () {
    const [producer, cluster] = yield* open()
    yield* cluster.intercept(Requests.Send, { times: 1, delay: 1000 })
    const send = (body: string) =>
      Effect.tap(Effect.forkChild(producer.send({ topic, body, orderKey: "k" })), cluster.settle)
    const [, second, third] = [yield* send("1"), yield* send("2"), yield* send("3")]
    yield* Fiber.interrupt(second)
    yield* TestClock.adjust(1000)
    yield* Fiber.join(third)
    expect([yield* texts(cluster), (yield* RocketMQ.health).ok]).toEqual([["1", "3"], true])
  }))

it.effect("a broker that refused is used again on time, although the wall clock steps back an hour", () => {
  const { layer, sends } = scripted((_, nth) => Effect.succeed(nth === 1 ? { ...stored, code: 2 } : stored), ["a", "b"])
  let offset = 7_200_000
  return Effect.gen(function* () {
    const producer = yield* Producer.make({ group: "g" })
    yield* producer.send(message)
    offset -= 3_600_000
    yield* TestClock.adjust("3 seconds")
    yield* Effect.forEach(range(4), () => producer.send(message))
    expect(new Set(sends.slice(2).map(({ address }) => address)).size).toBe(2)
  }).pipe(
    Effect.scoped,
    Effect.provide(layer),
    withWallClock(() => offset),
  )
})

describe("a transaction", () => {
  const fast = { transactionTimeout: 1000, transactionCheckInterval: 1000 }
  const always = (decision: Transaction.Decision) => [Transaction.check(topic, () => Effect.succeed(decision))]
  const ends = FakeCluster.use(({ requests, settle }) =>
    Effect.map(Effect.andThen(settle, requests(Requests.EndTransaction)), (all) =>
      all.map(({ input }) => (input.commitOrRollback === 8 ? "commit" : "rollback")),
    ),
  )

  test(
    "is rolled back by a check only after its sender's deadline, whatever the checking member's is",
    () =>
      Effect.gen(function* () {
        const sender = yield* Scope.make()
        const options = { group: "g", transactionTimeout: "1 minute", transactions: always("rollback") } as const
        const own = yield* Layer.buildWithScope(TestRocketMQ.layerClient(), sender)
        const producer = yield* Producer.make(options).pipe(Effect.provide(own), Scope.provide(sender))
        yield* open({ transactionTimeout: 1000, transactions: always("rollback") })
        yield* Effect.flip(producer.transaction(message, Effect.fail("the database did not answer")))
        yield* Scope.close(sender, Exit.void)
        yield* TestClock.adjust("74 seconds")
        expect(yield* ends).toEqual([])
        yield* TestClock.adjust("4 seconds")
        expect(yield* ends).toEqual(["rollback"])
      }),
    fast,
  )

  test(
    "is not checked by its sender while its local effect runs",
    () =>
      Effect.gen(function* () {
        const [producer, cluster] = yield* open({ transactions: always("commit") })
        yield* Effect.forkChild(producer.transaction(message, Effect.never))
        yield* TestClock.adjust("20 seconds")
        assert.isEmpty(yield* texts(cluster))
      }),
    fast,
  )

  test("is left to the check when a rollback comes with another failure", () =>
    Effect.gen(function* () {
      const [producer] = yield* open({ transactions: always("unknown") })
      const local = Effect.failCause(Cause.combine(Cause.fail(Transaction.rollback("no")), Cause.die("it failed too")))
      yield* Effect.exit(producer.transaction(message, local))
      expect(yield* ends).toEqual([])
    }))

  test("is not committed by a local effect that succeeds with unfinished work or a rollback", () =>
    Effect.gen(function* () {
      const [producer] = yield* open({ transactions: always("unknown") })
      for (const value of [Effect.sync(() => 1), Promise.resolve(1)]) {
        assert.isTrue(Exit.hasDies(yield* Effect.exit(producer.transaction(message, Effect.succeed(value)))))
      }
      const declines = Effect.promise(async () => Transaction.rollback("declined"))
      expect([yield* Effect.flip(producer.transaction(message, declines)), yield* ends]).toEqual([
        "declined",
        ["rollback"],
      ])
    }))

  test(
    "has one check at a time, in a Scope of its own",
    () =>
      Effect.gen(function* () {
        const events: Array<string> = []
        const note = (event: string) => Effect.sync(() => void events.push(event))
        const check = Transaction.check(topic, () =>
          Effect.as(
            Effect.andThen(
              Effect.acquireRelease(note("open"), () => note("close")),
              Effect.sleep(3500),
            ),
            "commit" as const,
          ),
        )
        const [producer, cluster] = yield* open({ transactions: [check] })
        yield* Effect.flip(producer.transaction(message, Effect.fail("lost")))
        yield* TestClock.adjust("20 seconds")
        expect([events, yield* texts(cluster)]).toEqual([["open", "close"], ["x"]])
      }),
    fast,
  )

  test(
    "has its check interrupted when the producer closes",
    () =>
      Effect.gen(function* () {
        const [scope, interrupted] = [yield* Scope.make(), yield* Deferred.make<void>()]
        const check = Transaction.check(topic, () =>
          Effect.onInterrupt(Effect.delay(Effect.succeed("commit" as const), 5000), () =>
            Deferred.succeed(interrupted, undefined),
          ),
        )
        const [producer] = yield* Scope.provide(open({ transactions: [check] }), scope)
        yield* Effect.flip(producer.transaction(message, Effect.fail("lost")))
        yield* TestClock.adjust("2 seconds")
        yield* Scope.close(scope, Exit.void)
        assert.isTrue(yield* Deferred.isDone(interrupted))
        yield* TestClock.adjust("10 seconds")
        expect(yield* ends).toEqual([])
      }),
    fast,
  )
})

test(
  "a broker that has failed gets a lone message before the next batch, since it may be another release now",
  () =>
    Effect.gen(function* () {
      // With no pause, so that the retries are ready together.
      const [producer, cluster] = yield* open({ retry: () => Schedule.recurs(2) })
      yield* producer.send(message)
      yield* cluster.intercept(Requests.Send, { code: 14, times: 1 })
      const sending = yield* Effect.forkChild(producer.sendBatch(range(5).map(() => message)))
      yield* TestClock.adjust("5 seconds")
      yield* Fiber.join(sending)
      const batches = (yield* cluster.requests(Requests.Send)).map(({ input }) => input.batch === true)
      expect(batches.slice(0, 3)).toEqual([false, true, false])
    }),
  { brokers: 1, topics: { [topic]: { queues: 1 } } },
)

it.effect("an ordered send that waits for a route ends at its timeout", () => {
  let isBroken = false
  const routes = Layer.effect(
    RouteCache,
    Effect.map(RouteCache, (real) => ({
      ...real,
      peek: (name: string) => (isBroken ? undefined : real.peek(name)),
      get: (name: string) => (isBroken ? Effect.never : real.get(name)),
      refresh: (name: string) => (isBroken ? Effect.never : real.refresh(name)),
    })),
  ).pipe(Layer.provide(RouteCache.layer))
  return Effect.gen(function* () {
    const [producer, cluster] = yield* open({ timeout: 300, merge: false })
    yield* cluster.intercept(Requests.Send, { delayReply: 100, times: 1 })
    const both = range(2).map(() => Effect.result(producer.send({ ...message, orderKey: "k" })))
    const sending = yield* Effect.forkChild(Effect.all(both, together))
    yield* cluster.settle
    isBroken = true
    yield* TestClock.adjust(1000)
    expect(sending.pollUnsafe()).toMatchObject({ value: [{ _tag: "Success" }, { failure: { _tag: "SendError" } }] })
  }).pipe(Effect.scoped, Effect.provide(TestRocketMQ.layer({ topics: { [topic]: {} } }, { RouteCache: routes })))
})
