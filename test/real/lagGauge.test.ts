import { Effect, Latch, Metric } from "effect"
import { expect, inject } from "vitest"
import { Consumer, Producer, type ReceivedMessage, Subscription } from "../../src/index.ts"
import { adminTest, queueOf } from "../admin/support.ts"
import { createTopic, eventually, unique } from "../support/target.ts"
import { mqadmin } from "./support/index.ts"

const target = inject("target")

adminTest("the lag gauge, Admin.lag and mqadmin agree for a paused, a slow and a stuck consumer", (admin) =>
  Effect.gen(function* () {
    const [topic, producer] = [yield* createTopic({ queues: 1, brokers: 1 }), yield* Producer]
    const send = (length: number) =>
      producer.sendBatch(Array.from({ length }, () => ({ topic, body: "x", queue: queueOf(topic) })))
    const gauge = (group: string) =>
      Effect.map(Metric.snapshot, (all) => {
        const series = all.find(
          ({ attributes, id }) =>
            id === "rocketmq_consumer_lag" && attributes?.group === group && attributes.topic === topic,
        )
        return series?.type === "Gauge" ? Number(series.state.value) : NaN
      })
    const lag = (group: string) => Effect.map(admin.lag(group, { topic }), (found) => found.lag)
    const [paused, slow, stuck] = [unique("paused"), unique("slow"), unique("stuck")]
    const start = (group: string, concurrency: number, handler: (message: ReceivedMessage) => Effect.Effect<void>) =>
      Consumer.make({ group, concurrency }, Subscription.make(topic, handler))

    yield* send(10)
    const resting = yield* start(paused, 1, () => Effect.void)
    yield* start(slow, 1, () => Effect.sleep(500))
    // The messages after the stuck one are handled, but cannot be committed.
    const release = Latch.makeUnsafe(false)
    yield* start(stuck, 8, ({ queueOffset }) => (queueOffset === 7 ? release.await : Effect.void))
    yield* Effect.addFinalizer(() => release.open)
    yield* eventually(Effect.zip(lag(paused), lag(stuck)), (lags) => lags.join() === "0,3")
    yield* resting.pause
    // The second half comes when all three have stopped pulling.
    yield* Effect.andThen(send(6000), Effect.sleep("2 seconds"))
    yield* send(6000)
    const gauges = Effect.forEach([paused, stuck, slow], gauge)
    yield* eventually(gauges, ([a, b, c = 0]) => a === 12_000 && b === 12_003 && c > 11_900, "15 seconds")

    const total = /Diff Total: (\d+)/
    // On a busy machine it can run out of its three seconds, and prints only that.
    const java = (group: string) =>
      eventually(
        Effect.promise(() => mqadmin(target, "consumerProgress", "-g", group)),
        (output) => total.test(output),
      ).pipe(Effect.map((output) => Number(total.exec(output)?.[1])))
    const before = yield* lag(slow)
    const [ofPaused, ofStuck, ofSlow = NaN] = yield* Effect.forEach([paused, stuck, slow], java)
    expect([ofPaused, yield* lag(paused), ofStuck, yield* lag(stuck)]).toEqual([12_000, 12_000, 12_003, 12_003])
    // The slow one moves by two a second, and commits a little later.
    const [after, own] = [yield* lag(slow), yield* gauge(slow)]
    expect([before >= ofSlow, ofSlow >= after, after < 12_010]).toEqual([true, true, true])
    expect(Math.abs(after - own)).toBeLessThanOrEqual(12)
  }),
)
