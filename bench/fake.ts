/** What a test pays for the fake cluster. Run with `npx tsx bench/fake.ts`. */
import { Deferred, Effect, Layer, References } from "effect"
import { TestClock } from "effect/testing"
import { Consumer, Producer, Subscription } from "../src/index.ts"
import { FakeCluster, TestRocketMQ } from "../src/testing/index.ts"

const budgetMillis = 20
const topics = { orders: { queues: 4 } }
const app = () => Layer.provideMerge(Producer.layer({ group: "checkout" }), TestRocketMQ.layer({ topics }))
const send = Producer.use((producer) => producer.send({ topic: "orders", body: "o-1" }))

const roundTrip = Effect.gen(function* () {
  const handled = yield* Deferred.make<void>()
  yield* Consumer.make(
    { group: "billing" },
    Subscription.make("orders", () => Deferred.succeed(handled, undefined)),
  )
  yield* send
  yield* Deferred.await(handled)
})

const ladder = Effect.gen(function* () {
  yield* Consumer.make(
    { group: "billing" },
    Subscription.make("orders", () => Effect.fail("no")),
  )
  yield* send
  yield* TestClock.adjust("5 hours")
  const dead = yield* FakeCluster.use((cluster) => cluster.deadLetters("billing"))
  if (dead.length !== 1) return yield* Effect.die(`${dead.length} dead letters`)
})

/** The median time of a whole test: building the layers, the body, and closing. */
const measure = async (name: string, warmUps: number, runs: number, body: typeof roundTrip | typeof ladder) => {
  const times: Array<number> = []
  let cpu = process.cpuUsage()
  for (let run = -warmUps; run < runs; run++) {
    if (run === 0) cpu = process.cpuUsage()
    const start = performance.now()
    await Effect.scoped<unknown, unknown, Effect.Services<typeof body>>(body).pipe(
      Effect.provide(Layer.provideMerge(app(), TestClock.layer())),
      Effect.provideService(References.MinimumLogLevel, "None"),
      Effect.runPromise,
    )
    if (run >= 0) times.push(performance.now() - start)
  }
  const { system, user } = process.cpuUsage(cpu)
  times.sort((a, b) => a - b)
  const at = (share: number): number => times[Math.floor((runs - 1) * share)] ?? NaN
  const figures = { median: at(0.5), fastest: at(0), "mean CPU": (system + user) / 1000 / runs }
  const shown = Object.entries(figures).map(([label, millis]) => `${label} ${millis.toFixed(1)} ms`)
  console.log(`${name}: ${shown.join(", ")} (${runs} runs)`)
  return at(0.5)
}

const median = await measure("A new cluster and one round trip", 50, 200, roundTrip)
await measure("All 17 attempts, over 5 hours of TestClock", 1, 3, ladder)
if (!(median < budgetMillis)) {
  console.error(`The round trip is over its budget of ${budgetMillis} ms.`)
  process.exitCode = 1
}
