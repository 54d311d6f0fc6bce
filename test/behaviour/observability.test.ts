import { expect } from "@effect/vitest"
import { Deferred, Effect, Layer, Metric } from "effect"
import { FetchHttpClient } from "effect/http"
import { OtlpSerialization, OtlpTracer } from "effect/observability"
import { createServer } from "node:http"
import { hostname } from "node:os"
import { json } from "node:stream/consumers"
import { type ClientOptions, Consumer, Producer, RocketMQ, Subscription } from "../../src/index.ts"
import { makeWitness } from "../model/witness.ts"
import { listening } from "../remoting/loopback.ts"
import { behaviour, client, createTopic, eventually, target, unique } from "../support/target.ts"

interface OtlpSpan {
  readonly name: string
  readonly kind: number
  readonly traceId: string
  readonly spanId: string
  readonly parentSpanId?: string
  readonly attributes: ReadonlyArray<{ readonly key: string; readonly value: { readonly stringValue?: string } }>
}
interface OtlpExport {
  readonly resourceSpans: Array<{ readonly scopeSpans: Array<{ readonly spans: Array<OtlpSpan> }> }>
}

behaviour("an OTLP receiver gets one trace, from the sender's span to the handler's", () =>
  Effect.gen(function* () {
    const [topic, group] = [yield* createTopic({ queues: 1 }), unique("g")]
    const spans: Array<OtlpSpan> = []
    const receiver = createServer((request, response) => {
      void json(request).then((body) => {
        for (const { scopeSpans } of (body as OtlpExport).resourceSpans)
          spans.push(...scopeSpans.flatMap((s) => s.spans))
        response.end("{}")
      })
    })
    const url = `http://${yield* listening(receiver)}/v1/traces`
    const tracedClient = (serviceName: string) =>
      Layer.provideMerge(client(), OtlpTracer.layer({ url, resource: { serviceName }, exportInterval: 50 })).pipe(
        Layer.provide([FetchHttpClient.layer, OtlpSerialization.layerJson]),
      )

    const billing = Consumer.layer(
      { group },
      Subscription.make(topic, () => Effect.withSpan(Effect.void, "charge")),
    )
    yield* Layer.build(Layer.provide(billing, tracedClient("billing")))
    const { messageId } = yield* Producer.use((producer) => producer.send({ topic, body: "x", tag: "new" })).pipe(
      Effect.withSpan("checkout"),
      Effect.provide(Layer.provideMerge(Producer.layer({ group }), tracedClient("shop"))),
    )

    const names = ["checkout", `send ${topic}`, `process ${topic}`, "charge"]
    const named = Effect.sync(() => names.flatMap((name) => spans.filter((span) => span.name === name)))
    const chain = yield* eventually(named, ({ length }) => length === 4)
    expect(new Set(spans.map(({ traceId }) => traceId)).size).toBe(1)
    expect(chain.slice(1).map((span) => span.parentSpanId)).toEqual(chain.slice(0, -1).map((span) => span.spanId))
    expect(chain.map(({ kind }) => kind)).toEqual([1, 4, 5, 1])
    for (const [index, operation] of [
      [1, "send"],
      [2, "process"],
    ] as const) {
      expect(
        Object.fromEntries(chain[index]!.attributes.map(({ key, value }) => [key, value.stringValue])),
      ).toMatchObject({
        "messaging.system": "rocketmq",
        "messaging.operation.type": operation,
        "messaging.destination.name": topic,
        "messaging.message.id": messageId,
        "messaging.rocketmq.message.tag": "new",
      })
    }
  }),
)

/** One client's series, each summed over its other labels. */
const seriesOf = (instanceName: string) =>
  Effect.map(Metric.snapshot, (all) => {
    const totals: Record<string, number> = {}
    for (const { attributes, id, state } of all) {
      if (attributes?.client !== `${hostname()}@${instanceName}`) continue
      const name = [id.replace("rocketmq_", ""), attributes.tag ?? []].flat().join(" ")
      totals[name] = (totals[name] ?? 0) + Number("count" in state ? state.count : "value" in state ? state.value : NaN)
    }
    return totals
  })

behaviour("metrics count a client's work, and only the counts stay when it closes", () =>
  Effect.gen(function* () {
    const [topic, group] = [yield* createTopic({ queues: 1 }), unique("g")]
    const release = yield* Deferred.make<void>()
    let refusals = 1
    const refuseOnce: Partial<ClientOptions> = {
      requestHook: (_, command, next) =>
        command.code === 310 && refusals-- > 0 ? Effect.succeed({ ...command, code: 2 }) : next(command),
    }
    const series = yield* Effect.gen(function* () {
      const own = seriesOf(group)
      const producer = yield* Producer.make({ group })
      for (const body of ["a", "b", "poison"]) yield* producer.send({ topic, body })
      yield* Effect.flip(producer.send({ topic, body: "" }))
      yield* producer.sendAsync({ topic, body: "12345" })
      expect((yield* own).send_buffered_bytes).toBe(5)
      yield* producer.flush
      yield* Consumer.make(
        { group, maxAttempts: 1 },
        Subscription.make(topic, ({ text }) =>
          Effect.andThen(Deferred.await(release), text === "poison" ? Effect.fail("no") : Effect.void),
        ),
      )
      yield* eventually(own, (now) => now.consumer_lag === 4 && now.consumer_buffered_bytes! > 0)
      yield* Deferred.succeed(release, undefined)
      expect(yield* eventually(own, (now) => now.consumer_lag === 0 && now.dead_letters_total === 1)).toMatchObject({
        connections: target.isProxy ? 1 : 3,
        sent_total: 4,
        send_retries_total: 1,
        "send_failures_total InvalidMessageError": 1,
        send_latency_milliseconds: 4,
        send_buffered_bytes: 0,
        handled_total: 3,
        handler_failures_total: 1,
        consumer_buffered_bytes: 0,
      })
      return { own }
    }).pipe(Effect.scoped, Effect.provide(client({ ...refuseOnce, instanceName: group })))
    const last = yield* series.own
    expect(last).toMatchObject({ sent_total: 4, handled_total: 3, handler_duration_seconds: 4 })
    expect(Object.keys(last).filter((name) => /lag|bytes|connections|age/.test(name.split(" ")[0]!))).toEqual([])
  }),
)

behaviour("a healthy client logs nothing", () =>
  Effect.gen(function* () {
    const [topic, group] = [yield* createTopic({ queues: 2 }), unique("g")]
    const { layer, logs } = makeWitness()
    const handled = yield* Deferred.make<void>()
    yield* Effect.gen(function* () {
      yield* Consumer.make(
        { group, from: "latest" },
        Subscription.make(topic, () => Deferred.succeed(handled, undefined)),
      )
      const producer = yield* Producer.make({ group })
      yield* Effect.raceFirst(
        Deferred.await(handled),
        Effect.forever(Effect.delay(producer.send({ topic, body: "x" }), 50)),
      )
    }).pipe(Effect.scoped, Effect.provide(Layer.provideMerge(client(), layer)))
    expect(logs.filter((line) => !/^(Debug|Trace)/.test(line))).toEqual([])
  }),
)

behaviour("health names a missing topic and a stuck handler, logs each once, and turns good again", () =>
  Effect.gen(function* () {
    const [topic, group] = [unique("t"), unique("g")]
    const { layer, logs } = makeWitness()
    const release = yield* Deferred.make<void>()
    const problem = (kind: string) =>
      Effect.map(
        eventually(RocketMQ.health, ({ problems }) => problems.map((found) => found.kind).join() === kind),
        ({ ok, problems }) => [ok, problems[0]?.message],
      )
    yield* Effect.gen(function* () {
      yield* Consumer.make(
        { group, stuckAfter: 200 },
        Subscription.make(topic, () => Deferred.await(release)),
      )
      expect(yield* problem("TopicMissing")).toEqual([false, expect.stringContaining(`${topic} does not exist`)])
      yield* createTopic({ name: topic, queues: 1 })
      expect(yield* problem("")).toEqual([true, undefined])
      const { messageId } = yield* (yield* Producer.make({ group })).send({ topic, body: "private-body" })
      expect(yield* problem("HandlerStuck")).toEqual([false, expect.stringContaining(messageId)])
      yield* Deferred.succeed(release, undefined)
      expect(yield* problem("")).toEqual([true, undefined])
    }).pipe(Effect.scoped, Effect.provide(Layer.provideMerge(client(), layer)))
    const lines = logs.filter((line) => /^(Warn|Error)|Recovered/.test(line)).map((line) => line.split(" ")[0])
    expect(lines).toEqual(["Warn", "Info", "Warn", "Info"])
    expect(logs.join()).not.toContain("private-body")
  }),
)
