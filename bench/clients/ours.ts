/** Arguments: NameServer, and one of our names in `clientLabels`. */
import { Deferred, Effect, Layer, ManagedRuntime, Schema, Scope, Stream, Tracer } from "effect"
import { Admin, Consumer, Producer, Reader, RocketMQ, Subscription, Topic, Transaction } from "effect-rocketmq"
import { bodiesOf, type Job, jobs, makeBody, report } from "./protocol.ts"

const [nameServers = "", variant] = process.argv.slice(2)
const batchSize = 32
// Messages of one byte, enough to reach every queue. Once they are handled, the consumer has finished starting.
const primers = 64
const Note = Schema.Struct({ id: Schema.String, cents: Schema.Int, note: Schema.String })
const Order = Schema.Struct({
  id: Schema.String,
  customer: Schema.String,
  status: Schema.Literals(["placed", "paid", "shipped"]),
  city: Schema.String,
  placedAt: Schema.Int,
  gift: Schema.Boolean,
  items: Schema.Array(Schema.Struct({ sku: Schema.String, quantity: Schema.Int, cents: Schema.Int })),
})

const produce = Effect.fnUntraced(function* (job: Job) {
  const { count, group, inFlight, kind, liteTopics, topics } = job
  const [topic = ""] = topics
  const transactions = [Transaction.check(topic, () => Effect.succeed("commit" as const))]
  const producer = yield* kind === "transaction" ? Producer.make({ group, transactions }) : Producer
  const bodies = bodiesOf(job)
  const Notes = Topic.make(topic, Note)
  const note = bodies[0]!.toString("latin1", 40)
  const each = kind === "batch" ? batchSize : 1
  const places = Array.from({ length: each })
  const call = (n: number): Effect.Effect<unknown, unknown> => {
    const body = bodies[n % bodies.length]!
    if (kind === "batch") return producer.sendBatch(places.map(() => ({ topic, body })))
    if (kind === "transaction") return producer.transaction({ topic, body }, Effect.void)
    if (kind === "request") return producer.request({ topic, body })
    if (liteTopics) return producer.send({ topic, body, liteTopic: `l${n % liteTopics}` })
    if (variant === "schema") return producer.publish(Notes, { id: `o-${n}`, cents: n, note })
    return producer.send({ topic: topics[n % topics.length] ?? "", body })
  }
  if (kind === "request") {
    yield* Consumer.make(
      { group, concurrency: inFlight },
      Subscription.make(topic, (one) => producer.reply(one, one.body)),
    )
    yield* Effect.replicateEffect(call(0), primers)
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

const keepBusy = (millis: number) =>
  Effect.callback<never>(() => {
    const work = () => {
      for (const end = performance.now() + millis; performance.now() < end;);
      turn = setImmediate(work)
    }
    let turn = setImmediate(work)
    return Effect.sync(() => clearImmediate(turn))
  })

const consume = Effect.fnUntraced(function* (job: Job) {
  const {
    busyMillis,
    count,
    group,
    kind,
    liteTopics,
    orders,
    topics: [name = ""],
  } = job
  const topic = (orders === undefined ? name : Topic.make(name, Order)) as string
  const done = yield* Deferred.make<void>()
  let seen = 0
  let started = 0
  let subscribeMillis: number | undefined
  const see = (more: number): void => {
    if (seen === 0) started = performance.now()
    if (seen >= count || (seen += more) < count) return
    report(count, performance.now() - started, undefined, subscribeMillis)
    Deferred.doneUnsafe(done, Effect.void)
  }
  const handle = Effect.sync(() => see(1))
  if (busyMillis) yield* Effect.forkScoped(keepBusy(busyMillis))
  if (kind === "keyed") {
    const last = new Map<string | undefined, number>()
    const inOrder = Subscription.make(topic, ({ orderKey, queueOffset }) =>
      Effect.flatMap(Effect.sleep(5), () => {
        if (queueOffset <= (last.get(orderKey) ?? -1)) process.exit(1)
        last.set(orderKey, queueOffset)
        return handle
      }),
    )
    yield* Consumer.make({ group, ordered: variant === "ordered" || "key", concurrency: 256 }, inOrder)
  } else if (liteTopics) {
    yield* Effect.provide(
      Admin.use((admin) => admin.createGroup(group, { attributes: { "lite.bind.topic": name } })),
      Admin.layer,
    )
    const consumer = yield* Consumer.make(
      { group, delivery: "lite" },
      Subscription.make(topic, () => handle),
    )
    const names = Array.from({ length: liteTopics }, (_, n) => `l${n}`)
    // They end with the consumer.
    const subscribed = Scope.provide(
      Effect.forEach(names, consumer.subscribeLite, { concurrency: 1000 }),
      Scope.makeUnsafe(),
    )
    const before = process.cpuUsage()
    yield* Effect.andThen(consumer.pause, subscribed)
    const { system, user } = process.cpuUsage(before)
    subscribeMillis = (system + user) / 1000
    yield* consumer.resume
  } else if (variant === "stream") {
    yield* Effect.forkScoped(
      Stream.runForEach(Consumer.stream({ group, topic }), ({ ack }) => Effect.andThen(handle, ack)),
    )
  } else if (variant === "reader") {
    yield* Effect.forkScoped(Stream.runForEach(Reader.stream({ topic }), () => handle))
  } else {
    const inBatches = Subscription.batch(topic, ({ length }) => Effect.sync(() => see(length)), {
      size: 500,
      within: 50,
    })
    const subscription = variant === "batched" ? inBatches : Subscription.make(topic, () => handle)
    yield* Consumer.make({ group, delivery: variant === "pop" ? "pop" : "cluster" }, subscription)
  }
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
const kinds = {
  send: produce,
  batch: produce,
  transaction: produce,
  request: produce,
  consume,
  keyed: consume,
  latency,
  idle,
}
for await (const job of jobs()) {
  await runtime.runPromise(
    Effect.scoped<unknown, unknown, Producer | RocketMQ.Services | Scope.Scope>(
      kinds[job.kind as keyof typeof kinds](job),
    ),
  )
}
await runtime.dispose()
