/** Arguments: NameServer, and a variant: default, unmerged, schema or traced. */
import { Deferred, Effect, Layer, ManagedRuntime, Schema, type Scope, Tracer } from "effect"
import { Consumer, Producer, RocketMQ, Subscription, Topic } from "effect-rocketmq"
import { type Job, jobs, makeBody, report } from "./protocol.ts"

const [nameServers = "", variant] = process.argv.slice(2)
const batchSize = 32
// Messages of one byte, enough to reach every queue. Once they are handled, the consumer has finished starting.
const primers = 64
const Order = Schema.Struct({ id: Schema.String, cents: Schema.Int, note: Schema.String })

const produce = Effect.fnUntraced(function* ({ count, inFlight, kind, size, topics }: Job) {
  const producer = yield* Producer
  const body = makeBody(size)
  const [topic = ""] = topics
  const Orders = Topic.make(topic, Order)
  const note = body.toString("latin1", 40)
  const each = kind === "batch" ? batchSize : 1
  const places = Array.from({ length: each })
  const call = (n: number): Effect.Effect<unknown, unknown> => {
    if (kind === "batch") return producer.sendBatch(places.map(() => ({ topic, body })))
    if (variant === "schema") return producer.publish(Orders, { id: `o-${n}`, cents: n, note })
    return producer.send({ topic: topics[n % topics.length] ?? "", body })
  }
  const latencies = new Float64Array(count / each)
  let next = 0
  const sender = Effect.gen(function* () {
    while (next < latencies.length) {
      const n = next++
      const before = performance.now()
      yield* call(n)
      latencies[n] = performance.now() - before
    }
  })
  const started = performance.now()
  yield* Effect.all(
    Array.from({ length: inFlight }, () => sender),
    { concurrency: "unbounded", discard: true },
  )
  report(count, performance.now() - started, latencies)
})

const consume = Effect.fnUntraced(function* ({ count, group, topics }: Job) {
  const done = yield* Deferred.make<void>()
  let seen = 0
  let started = 0
  const handle = Effect.sync(() => {
    if (++seen === 1) started = performance.now()
    if (seen !== count) return
    report(count, performance.now() - started)
    Deferred.doneUnsafe(done, Effect.void)
  })
  yield* Consumer.make({ group }, ...topics.map((topic) => Subscription.make(topic, () => handle)))
  yield* Deferred.await(done)
})

const latency = Effect.fnUntraced(function* ({ count, group, size, topics: [topic = ""] }: Job) {
  const producer = yield* Producer
  const done = yield* Deferred.make<void>()
  const latencies = new Float64Array(count)
  let seen = 0
  let unprimed = primers
  const subscription = Subscription.make(topic, ({ body }) =>
    Effect.sync(() => {
      if (body.length === 1) unprimed--
      else latencies[seen++] = performance.now() - new DataView(body.buffer, body.byteOffset).getFloat64(0)
      if (seen === count) Deferred.doneUnsafe(done, Effect.void)
    }),
  )
  yield* Consumer.make({ group }, subscription)
  yield* Effect.replicateEffect(producer.send({ topic, body: "-" }), primers)
  yield* Effect.repeat(Effect.sleep(100), { while: () => unprimed > 0 })
  const body = makeBody(size)
  const started = performance.now()
  for (let n = 0; n < count; n++) {
    if (performance.now() < started + n) yield* Effect.sleep(1)
    body.writeDoubleBE(performance.now())
    yield* producer.sendAsync({ topic, body })
  }
  yield* Effect.andThen(producer.flush, Deferred.await(done))
  report(count, performance.now() - started, latencies)
})

// It answers at once and leaves the consumer running, for the benchmark to watch.
const idle = ({ group, topics: [topic = ""] }: Job): Effect.Effect<never, unknown, RocketMQ.Services> =>
  Effect.scoped(
    Effect.flatMap(
      Consumer.make(
        { group },
        Subscription.make(topic, () => Effect.void),
      ),
      () => {
        report(0, 0)
        return Effect.never
      },
    ),
  )

// Real spans with real ids, which no exporter takes.
const tracing = Layer.succeed(Tracer.Tracer, Tracer.make({ span: (options) => new Tracer.NativeSpan(options) }))

const runtime = ManagedRuntime.make(
  Producer.layer({ group: "bench", merge: variant !== "unmerged" }).pipe(
    Layer.provideMerge(RocketMQ.layer({ nameServers })),
    Layer.provideMerge(variant === "traced" ? tracing : Layer.empty),
  ),
)
const kinds = { send: produce, batch: produce, consume, latency, idle }
for await (const job of jobs()) {
  await runtime.runPromise(
    Effect.scoped<unknown, unknown, Producer | RocketMQ.Services | Scope.Scope>(
      kinds[job.kind as keyof typeof kinds](job),
    ),
  )
}
await runtime.dispose()
