/** What operators see: probes, metrics, logs and spans. */
import { expect, it } from "@effect/vitest"
import { Deferred, Effect, ErrorReporter, Fiber, Metric, Stream, Tracer } from "effect"
import { TestClock } from "effect/testing"
import { Consumer, Producer, RocketMQ, Subscription } from "../../src/index.ts"
import { FakeCluster, Requests, TestRocketMQ } from "../../src/testing/index.ts"
import { member, names, numbers, onFake, send, settle } from "./support.ts"

const { group, topic } = names
const traceId = "ab".repeat(16)
const traceparent = `00-${traceId}-${"cd".repeat(8)}-01`
const twoTopics = { topics: { [topic]: { queues: 1 }, next: { queues: 1 } } }

const valueOf = (name: string, labels: Record<string, string>) =>
  Effect.map(Metric.snapshot, (all) => {
    const matches = (own: object = {}) => Object.entries(labels).every(([key, value]) => own[key as never] === value)
    const states = all.flatMap(({ attributes, id, state }) =>
      id === `rocketmq_${name}` && matches(attributes) ? [state] : [],
    )
    return states.map((state) => ("value" in state ? state.value : "count" in state ? state.count : NaN))
  })

const withTracer = <A, E, R>(run: (spans: Array<Tracer.NativeSpan>) => Effect.Effect<A, E, R>) => {
  const spans: Array<Tracer.NativeSpan> = []
  return Effect.withTracer(
    run(spans),
    Tracer.make({ span: (options) => spans[spans.push(new Tracer.NativeSpan(options)) - 1]! }),
  )
}

onFake(
  "one frozen broker of two clears only ok, and both clear canSend and canConsume",
  { brokers: 2 },
  function* (cluster) {
    const producer = yield* Producer.make({ group })
    yield* member(names)
    yield* producer.send({ topic, body: "a" })
    const probe = Effect.map(
      Effect.andThen(TestClock.adjust("1 minute"), RocketMQ.health),
      ({ canConsume, canSend, ok }) => [ok, canSend, canConsume],
    )
    yield* cluster.freezeBroker("broker-a")
    expect(yield* probe).toEqual([false, true, true])
    yield* cluster.freezeBroker("broker-b")
    expect(yield* probe).toEqual([false, false, false])
    yield* Effect.forEach(cluster.brokers, cluster.startBroker)
    expect(yield* probe).toEqual([true, true, true])
  },
)

onFake(
  "a missing topic of two and a stuck handler clear only ok; a broker that takes no writes clears canSend",
  {},
  function* (cluster) {
    const producer = yield* Producer.make({ group, autoCreateTopics: false })
    const hang = () => Effect.sleep("2 minutes")
    yield* Consumer.make({ group }, Subscription.make(topic, hang), Subscription.make("missing", hang))
    yield* producer.send({ topic, body: "a" })
    yield* TestClock.adjust("61 seconds")
    yield* Effect.flip(producer.send({ topic: "missing", body: "a" }))
    expect(yield* RocketMQ.health).toMatchObject({ ok: false, canSend: true, canConsume: true })
    yield* cluster.intercept(Requests.Send, { code: 14, remark: "disk full" })
    yield* Effect.all([Effect.flip(producer.send({ topic, body: "b" })), TestClock.adjust("2 seconds")], {
      concurrency: 2,
    })
    expect(yield* RocketMQ.health).toMatchObject({ canSend: false, canConsume: true })
    yield* TestClock.adjust("1 minute")
    expect((yield* RocketMQ.health).canSend).toBe(true)
  },
)

for (const [kind, options, pauses] of [
  ["paused", {}, true],
  ["paused POP", { delivery: "pop" }, true],
  ["ordered and failing", { ordered: true, handler: () => Effect.fail("no") }, false],
] as const) {
  onFake(`lag is true within 15 s, by topic: ${kind}`, {}, function* () {
    const { consumer } = yield* member({ ...names, ...options })
    if (pauses) yield* consumer.pause
    for (const total of [500, 1000]) {
      yield* send(topic, numbers(500))
      yield* TestClock.adjust("15 seconds")
      expect(yield* valueOf("consumer_lag", names)).toEqual([total])
    }
    if (!("delivery" in options)) expect(yield* valueOf("consumer_oldest_unfinished_age_seconds", names)).toEqual([30])
  })
}

it.effect("counters start at 0, keep their labels over a restart, and can be read after closing", () =>
  Effect.gen(function* () {
    const run = Effect.gen(function* () {
      const cluster = yield* FakeCluster
      yield* member({ ...names, maxAttempts: 1, handler: () => Effect.delay(Effect.fail("no"), 300) })
      expect(yield* valueOf("dead_letters_total", names)).toEqual([0])
      yield* cluster.put({ topic, body: "a" })
      yield* TestClock.adjust(300)
    }).pipe(Effect.scoped, Effect.provide(TestRocketMQ.layer(twoTopics)))
    yield* Effect.andThen(run, run)
    expect(yield* valueOf("dead_letters_total", names)).toEqual([1])
    const durations = (yield* Metric.snapshot).find(
      ({ attributes, id }) => id.endsWith("duration_seconds") && attributes?.topic === topic,
    )
    expect(durations?.state).toMatchObject({ count: 1, sum: 0.3 })
  }).pipe(Effect.provideService(Metric.MetricRegistry, new Map())),
)

onFake("the topics past the first hundred share their series", {}, function* () {
  const producer = yield* Producer.make({ group: "many" })
  yield* Effect.forEach(numbers(130), (n) => producer.send({ topic: `t${n}`, body: "a" }))
  expect(yield* valueOf("sent_total", { group: "many" })).toHaveLength(101)
  expect(yield* valueOf("sent_total", { group: "many", topic: "(other)" })).toEqual([30])
})

onFake(
  "a handler's logs name its message, and its defect reaches the ErrorReporter with the trace",
  {},
  function* (cluster, logs) {
    const reported: Array<string> = []
    const reporter = ErrorReporter.layer([ErrorReporter.make(({ error }) => void reported.push(error.message))])
    const handler = ({ text }: { text: string }) =>
      Effect.andThen(
        Effect.log("inside"),
        text === "dies" ? Effect.die(new Error("boom")) : Effect.fail(new Error("expected")),
      )
    yield* Effect.provide(
      Effect.annotateLogs(Consumer.make({ group }, Subscription.make(topic, handler)), { app: "shop" }),
      reporter,
    )
    const { messageId } = yield* cluster.put({ topic, body: "dies", properties: { traceparent } })
    yield* cluster.put({ topic, body: "fails" })
    yield* settle
    expect(reported).toEqual(["boom"])
    expect(logs.find((line) => line.includes("inside"))).toContain(
      `app=shop topic=orders messageId=${messageId} attempt=1`,
    )
    expect(logs.find((line) => line.includes("boom"))).toContain(`traceId=${traceId}`)
  },
)

onFake("a handler that times out has a failed span, and one that postpones does not", {}, function* (cluster) {
  yield* withTracer(
    Effect.fnUntraced(function* (spans) {
      const handler = ({ text }: { text: string }) => (text === "slow" ? Effect.never : Consumer.postpone("1 hour"))
      yield* Consumer.make({ group, handlerTimeout: 100 }, Subscription.make(topic, handler))
      const producer = yield* Producer.make({ group })
      yield* producer.send({ topic, body: "slow", orderKey: "k" })
      yield* producer.send({ topic, body: "later", deliverAt: new Date(50) })
      yield* Effect.andThen(TestClock.adjust(100), cluster.settle)
      const shown = spans
        .filter(({ name }) => name.endsWith(topic))
        .map(({ attributes, name, status }) => [
          name,
          status._tag === "Ended" && status.exit._tag,
          ...[
            "error.type",
            "messaging.rocketmq.message.type",
            "messaging.rocketmq.message.delivery_timestamp",
            "server.address",
          ].map((key) => attributes.get(key)),
        ])
      expect(shown.toSorted((a, b) => a.join().localeCompare(b.join()))).toEqual([
        ["process orders", "Failure", "TimeoutError", "fifo", undefined, "127.0.0.1"],
        ["process orders", "Success", undefined, "delay", 50, "127.0.0.1"],
        ["send orders", "Success", undefined, "delay", 50, "127.0.0.1"],
        ["send orders", "Success", undefined, "fifo", undefined, "127.0.0.1"],
      ])
    }),
  )
})

for (const hasTracer of [true, false]) {
  const maybeTraced = <A, E, R>(effect: Effect.Effect<A, E, R>) => (hasTracer ? withTracer(() => effect) : effect)
  for (const style of ["handler", "stream"]) {
    onFake(
      `a ${style} carries on the trace, its state and baggage; tracer: ${hasTracer}`,
      twoTopics,
      function* (cluster) {
        const producer = yield* Producer.make({ group })
        const done = yield* Deferred.make<void>()
        const forward = Effect.andThen(
          Effect.withSpan(producer.send({ topic: "next", body: "b" }), "work"),
          Deferred.succeed(done, undefined),
        )
        const reading = Stream.runForEach(Consumer.stream(names), ({ ack, traced }) =>
          Effect.andThen(traced(forward), ack),
        )
        yield* maybeTraced(
          style === "stream"
            ? Effect.asVoid(Effect.forkScoped(reading))
            : Effect.asVoid(
                Consumer.make(
                  { group },
                  Subscription.make(topic, () => forward),
                ),
              ),
        )
        yield* cluster.put({
          topic,
          body: "a",
          properties: { traceparent, tracestate: "a=1", baggage: "user=7", own: "x" },
        })
        yield* Deferred.await(done)
        expect((yield* cluster.messages("next"))[0]?.properties).toEqual({
          traceparent: hasTracer ? expect.stringMatching(`^00-${traceId}-(?!cdcd)`) : traceparent,
          tracestate: "a=1",
          baggage: "user=7",
        })
      },
    )
  }
}

onFake(
  "a caller's own traceparent is kept and linked, and a parent span is passed on with no tracer",
  {},
  function* (cluster) {
    const producer = yield* Producer.make({ group })
    const links = yield* withTracer((spans) =>
      Effect.map(producer.send({ topic, body: "a", properties: { traceparent } }), () => spans[0]?.links),
    )
    const parent = Tracer.externalSpan({ traceId, spanId: "cd".repeat(8), sampled: true })
    yield* Effect.withParentSpan(producer.send({ topic, body: "b" }), parent)
    yield* producer.send({ topic, body: "c" })
    expect((yield* cluster.messages(topic)).map(({ properties }) => properties)).toEqual([
      { traceparent },
      { traceparent },
      {},
    ])
    expect(links).toMatchObject([{ span: { traceId } }])
  },
)

onFake(
  "a slow reader's later messages of a chunk do not time out while it works through them",
  {},
  function* (cluster) {
    yield* send(topic, numbers(20))
    const reading = Stream.runForEach(
      Stream.take(Consumer.stream({ ...names, handlerTimeout: 3000, stuckAfter: 3000 }), 20),
      ({ ack }) => Effect.delay(ack, 1000),
    )
    const fiber = yield* Effect.forkChild(reading)
    yield* TestClock.adjust("15 seconds")
    expect((yield* RocketMQ.health).ok).toBe(true)
    yield* Effect.all([Fiber.join(fiber), TestClock.adjust("10 seconds")], { concurrency: 2 })
    expect([yield* cluster.failures, yield* cluster.lag(group)]).toEqual([[], 0])
  },
)
