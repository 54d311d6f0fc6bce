import { expect, it } from "@effect/vitest"
import { Effect, Layer } from "effect"
import { TestClock } from "effect/testing"
import { Producer, RocketMQ } from "../../src/index.ts"
import { FakeCluster, Requests, TestRocketMQ } from "../../src/testing/index.ts"
import { makeWitness } from "../model/witness.ts"

const traced = (topic: string) =>
  Layer.provideMerge(
    Producer.layer({ group: "p" }),
    TestRocketMQ.layer({ topics: { t: {}, traces: {} }, client: { messageTrace: { topic }, shutdownTimeout: 50 } }),
  )

const send = (count: number) =>
  Producer.use((producer) => producer.sendBatch(Array.from({ length: count }, () => ({ topic: "t", body: "x" }))))

it.effect("records travel in batches, and at most 10,000 wait", () =>
  Effect.gen(function* () {
    const cluster = yield* FakeCluster
    const records = Effect.map(cluster.messages("traces"), (batches) =>
      batches.map(({ text }) => text.split("\x02").slice(0, -1)),
    )
    yield* send(12_000)
    expect(yield* records).toEqual([])
    yield* TestClock.adjust("200 millis")
    // Large batches are compressed off the event loop, in real time.
    while ((yield* records).flat().length < 10_000) yield* TestClock.withLive(Effect.sleep(50))
    yield* TestClock.adjust("1 second")
    expect((yield* records).flat()).toHaveLength(10_000)
    expect((yield* records).length).toBeLessThan(50)
  }).pipe(Effect.provide(traced("traces"))),
)

it.effect("a trace that hangs holds up no send", () =>
  Effect.gen(function* () {
    const lost = yield* (yield* FakeCluster).intercept(Requests.Send, {
      lose: "request",
      when: ({ topic }) => topic === "traces",
    })
    yield* send(1)
    yield* TestClock.adjust("1 second")
    // The clock stands still, so a send that waited for the trace would never end.
    expect([yield* lost.hits, (yield* send(100)).length]).toEqual([1, 100])
  }).pipe(Effect.provide(traced("traces"))),
)

it.effect("a missing trace topic is logged once, and fails neither sends nor health", () => {
  const { layer, logs } = makeWitness()
  return Effect.gen(function* () {
    for (let round = 0; round < 3; round++) yield* Effect.andThen(send(1), TestClock.adjust("15 seconds"))
    expect(logs).toEqual([expect.stringContaining("check traceTopicEnable")])
    expect((yield* RocketMQ.health).ok).toBe(true)
  }).pipe(Effect.provide(Layer.provideMerge(traced("absent"), layer)))
})
