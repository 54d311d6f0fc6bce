import { expect, it } from "@effect/vitest"
import { Clock, Deferred, Effect, Layer, Random, References } from "effect"
import { TestClock } from "effect/testing"
import { connect } from "node:net"
import { Consumer, Producer, RocketMQ, Subscription } from "../../src/index.ts"
import { FakeCluster, Requests, TestRocketMQ } from "../../src/testing/index.ts"
import { on, texts } from "./support.ts"

const app =
  (options: TestRocketMQ.Options = {}) =>
  <A, E, R>(test: Effect.Effect<A, E, R>) =>
    Effect.scoped(test).pipe(
      Effect.provide(
        Layer.provideMerge(
          Producer.layer({ group: "p" }),
          TestRocketMQ.layer({ topics: { t: { queues: 2 } }, ...options }),
        ),
      ),
      Effect.provideService(References.MinimumLogLevel, "None"),
    )

for (const version of ["4.9.3", "5.5.1"] as const) {
  it.effect(`a message is handled on ${version} without the clock, even in a topic that its send creates`, () =>
    Effect.gen(function* () {
      const handled = yield* Deferred.make<string>()
      yield* Consumer.make(
        { group: "g" },
        Subscription.make("new", ({ text }) => Deferred.succeed(handled, text)),
      )
      yield* (yield* Producer).send({ topic: "new", body: "hello" })
      expect(yield* Deferred.await(handled)).toBe("hello")
      yield* (yield* FakeCluster).caughtUp("g")
    }).pipe(app({ version })),
  )
}

it.effect("moving the clock with work in flight causes no timeout and no duplicate", () =>
  Effect.gen(function* () {
    const [cluster, producer] = [yield* FakeCluster, yield* Producer]
    const handled: Array<number> = []
    yield* Consumer.make(
      { group: "g" },
      Subscription.make("t", () => Effect.map(Clock.currentTimeMillis, (now) => handled.push(now))),
    )
    for (let count = 0; count < 50; count++) yield* producer.sendAsync({ topic: "t", body: "x" })
    yield* TestClock.adjust("10 minutes")
    yield* producer.flush
    expect(handled).toEqual(Array.from({ length: 50 }, () => 0))
    expect([(yield* texts()).length, yield* cluster.lag("g"), (yield* RocketMQ.health).ok]).toEqual([50, 0, true])
  }).pipe(app({ brokers: 2 })),
)

it.effect(
  "the whole retry ladder keeps RocketMQ's times",
  () =>
    Effect.gen(function* () {
      const times: Array<number> = []
      const fail = Effect.flatMap(Clock.currentTimeMillis, (now) => Effect.fail(times.push(now / 1000)))
      yield* Consumer.make(
        { group: "g" },
        Subscription.make("t", () => fail),
      )
      yield* (yield* Producer).send({ topic: "t", body: "x" })
      yield* TestClock.adjust("5 hours")
      const waits = times.slice(1).map((time, index) => time - times[index]!)
      expect(waits).toEqual([
        10,
        30,
        ...[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 20, 30, 60, 120].map((minutes) => minutes * 60),
      ])
      expect(yield* (yield* FakeCluster).deadLetters("g")).toMatchObject([{ text: "x" }])
    }).pipe(app({ topics: { t: { queues: 1 } }, client: { silenceTimeout: "2 minutes" } })),
  120_000,
)

it.effect("a seed repeats a run, and another seed does not", () =>
  Effect.gen(function* () {
    const run = (seed: number) =>
      Effect.gen(function* () {
        const producer = yield* Producer
        yield* Effect.forEach("abcdefghijkl", (body) => producer.send({ topic: "t", body }), {
          concurrency: "unbounded",
        })
        const stored = yield* (yield* FakeCluster).messages("t")
        return stored.map(({ queue, text }) => `${text}${queue.brokerName}${queue.queueId}`)
      }).pipe(app({ brokers: 2, reorderSends: true }), Random.withSeed(seed))
    expect(yield* run(1)).toEqual(yield* run(1))
    expect(yield* run(1)).not.toEqual(yield* run(2))
  }),
)

it.effect("offsets and lag follow a group, under the client's namespace", () =>
  Effect.gen(function* () {
    const cluster = yield* FakeCluster
    const { queue } = yield* cluster.put({ topic: "t", body: "one", orderKey: "a" })
    yield* Effect.scoped(
      Effect.andThen(
        Consumer.make(
          { group: "g" },
          Subscription.make("t", () => Effect.void),
        ),
        cluster.caughtUp("g"),
      ),
    )
    yield* (yield* Producer).send({ topic: "t", body: "two", orderKey: "a" })
    expect(queue).toEqual({ topic: "ns%t", brokerName: "broker-a", queueId: 1 })
    expect(yield* cluster.offsets("g")).toContainEqual({ queue, committed: 1, end: 2, lag: 1 })
    expect([yield* cluster.lag("g"), yield* texts("t"), yield* texts("ns%t")]).toEqual([
      1,
      ["one", "two"],
      ["one", "two"],
    ])
  }).pipe(app({ client: { namespace: "ns" } })),
)

it.effect("a second client has its own connections, and closing leaves none and no timer", () =>
  Effect.gen(function* () {
    yield* Effect.gen(function* () {
      const cluster = yield* FakeCluster
      const send = Effect.flatMap(Producer.make({ group: "p" }), (producer) => producer.send({ topic: "t", body: "x" }))
      for (const _ of [1, 2]) yield* Effect.provide(Effect.scoped(send), TestRocketMQ.layerClient())
      expect(new Set((yield* cluster.requests(Requests.Send)).map(({ client }) => client)).size).toBe(2)
      expect(yield* cluster.connections).toBe(0)
    }).pipe(on())
    expect(yield* TestClock.testClockWith((clock) => Effect.succeed(clock.stateUnsafe().sleeps))).toEqual([])
  }),
)

it.effect.each([
  [{ brokers: 0 }, "brokers"],
  [{ delayLevels: [] }, "delayLevels.length"],
  [{ topics: { "no spaces": {} } }, "topics.no spaces"],
  [{ topics: { t: { brokers: ["broker-z"] } } }, "topics.t.brokers"],
] as const)("%j is refused by name", ([options, field]) =>
  Effect.gen(function* () {
    expect(yield* Effect.flip(FakeCluster.make(options))).toMatchObject({ _tag: "InvalidConfigError", field })
  }),
)

it.effect("put refuses what a producer would, and a topic that is not there", () =>
  Effect.gen(function* () {
    const { put } = yield* FakeCluster
    expect(yield* Effect.flip(put({ topic: "t", body: "" }))).toMatchObject({ field: "body" })
    expect(yield* Effect.flip(put({ topic: "none", body: "x" }))).toMatchObject({ field: "topic" })
  }).pipe(on()),
)

it.live("over TCP it is the same cluster, bad bytes close only their connection, and the port is given back", () =>
  Effect.gen(function* () {
    const cluster = yield* FakeCluster
    const port = yield* Effect.scoped(
      Effect.gen(function* () {
        const { nameServers, port } = yield* cluster.listen({ port: 0 })
        const taken = Effect.flatMap(FakeCluster.make(), (other) => other.listen({ port }))
        expect((yield* Effect.flip(taken)).message).toContain(`cannot listen on 127.0.0.1:${port}`)
        yield* Effect.callback<void>((resume) => {
          connect(port, "127.0.0.1")
            .on("error", () => {})
            .on("close", () => resume(Effect.void))
            .write("GET / HTTP/1.1\r\n\r\n")
        })
        yield* Producer.use((producer) => producer.send({ topic: "t", body: "by TCP" })).pipe(
          Effect.provide(Layer.provide(Producer.layer({ group: "p" }), RocketMQ.layer({ nameServers }))),
        )
        return port
      }),
    )
    yield* (yield* Producer).send({ topic: "t", body: "in memory" })
    expect(yield* texts()).toEqual(["by TCP", "in memory"])
    expect((yield* cluster.listen({ port })).port).toBe(port)
  }).pipe(app()),
)
