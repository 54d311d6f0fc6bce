/** Runs a client on the fake cluster in virtual time, and scrapes it every minute. */
import { Effect, Layer, Metric, References } from "effect"
import { PrometheusMetrics } from "effect/observability"
import { TestClock } from "effect/testing"
import { Consumer, Producer, Subscription } from "../../src/index.ts"
import { FakeCluster, Requests, TestRocketMQ } from "../../src/testing/index.ts"

/** All is well until this minute. */
export const troubleAt = 10
export const minutes = 35

const topics = { orders: {}, refunds: {}, mail: {}, audit: {} }

const play = Effect.gen(function* () {
  const [cluster, producer] = [yield* FakeCluster, yield* Producer]
  let minute = 0
  const start = (group: string, topic: string, handler: (text: string) => Effect.Effect<void, unknown>) =>
    Consumer.make(
      { group, handlerTimeout: "1 day" },
      Subscription.make(topic, ({ text }) => handler(text)),
    )
  const shipping = yield* start("shipping", "orders", () => Effect.void)
  yield* start("healthy", "orders", () => Effect.void)
  yield* start("billing", "refunds", (text) =>
    text === `${troubleAt}` ? Effect.fail(Consumer.deadLetter("no")) : Effect.void,
  )
  yield* start("mailer", "mail", (text) => (text === `${troubleAt}` ? Effect.sleep("1 hour") : Effect.void))

  const scrapes: Array<string> = []
  for (; minute <= minutes; minute++) {
    if (minute === troubleAt) {
      yield* shipping.pause
      yield* cluster.intercept(Requests.Send, { when: ({ topic }) => topic === "audit", code: 13 })
    }
    const body = `${minute}`
    const sends = Effect.all([
      producer.sendBatch(Array.from({ length: 300 }, () => ({ topic: "orders", body }))),
      Effect.forEach(["refunds", "mail", "audit"], (topic) => Effect.ignore(producer.send({ topic, body }))),
    ])
    yield* Effect.all([sends, TestClock.adjust("1 minute")], { concurrency: 2 })
    scrapes.push(yield* PrometheusMetrics.format())
  }
  return scrapes
})

/** The exposition at each minute. */
export const scrape: Effect.Effect<ReadonlyArray<string>, unknown> = play.pipe(
  Effect.scoped,
  Effect.provide(
    Producer.layer({ group: "shop" }).pipe(
      Layer.provideMerge(TestRocketMQ.layer({ topics })),
      Layer.provideMerge(TestClock.layer()),
    ),
  ),
  Effect.provideService(Metric.MetricRegistry, new Map()),
  Effect.provideService(References.MinimumLogLevel, "None"),
)
