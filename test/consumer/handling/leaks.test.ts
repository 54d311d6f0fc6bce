/** No body or secret reaches a log, an error or a span, and a sender's text stays on one line. */
import { expect, it } from "@effect/vitest"
import { Cause, ConfigProvider, Data, Effect, Layer, Schema } from "effect"
import { TestClock } from "effect/testing"
import { ClientConfig, Consumer, type ReceivedMessage, RocketMQ, Subscription } from "../../../src/index.ts"
import { FakeCluster, TestRocketMQ } from "../../../src/testing/index.ts"
import { dump, makeWitness } from "../../model/witness.ts"

class Wrapped extends Data.TaggedError("Wrapped")<{ readonly message?: string; readonly inner?: unknown }> {}

const body = "card4111 is not JSON, and is long enough for the parser to cut it"
const parse = (text: string) => Effect.try(() => JSON.parse(text))
const cyclic = (cause: unknown) => {
  const error = new Error("outer", { cause: new Error("middle", { cause }) })
  return Object.assign(error, { self: error })
}

const handlers: Record<string, (message: ReceivedMessage) => Effect.Effect<unknown, unknown>> = {
  "a parser's error as a cause": ({ text }) => parse(text),
  "deeper, in a cycle": ({ text }) => Effect.mapError(parse(text), cyclic),
  "as a defect": ({ text }) => Effect.orDie(parse(text)),
  "in an AggregateError": ({ text }) => Effect.mapError(parse(text), (error) => new AggregateError([error])),
  "in a Cause": ({ text }) => Effect.mapError(parse(text), (error) => new Error("x", { cause: Cause.fail(error) })),
  "in a field, and repeated": ({ text }) =>
    Effect.mapError(parse(text), ({ cause }) => new Wrapped({ message: `bad: ${String(cause)}`, inner: cause })),
  "as text only": ({ text }) => Effect.mapError(parse(text), ({ cause }) => String(cause)),
  "in a plain object": ({ text }) => Effect.mapError(parse(text), ({ cause }) => ({ why: String(cause) })),
  "a Schema's path": () =>
    Effect.mapError(Schema.decodeUnknownEffect(Schema.Record(Schema.String, Schema.Int))({ card4111: "" }), cyclic),
  "the whole body": ({ text }) => Effect.fail(new Error(`cannot use ${text}`)),
  "the message itself": (message) => Effect.fail(message),
  "a reason with the body": ({ text }) => Consumer.deadLetter(`cannot use ${text}`),
  "a reason with a property": ({ properties }) => Consumer.deadLetter(`unknown region ${properties["region"]}`),
  "an error with a property": ({ properties }) => Effect.die(new Error(`unknown region ${properties["region"]}`)),
}

for (const [name, handler] of Object.entries(handlers)) {
  it.effect(`a failure shows no body and forges no line: ${name}`, () => {
    const witness = makeWitness()
    return Effect.gen(function* () {
      const cluster = yield* FakeCluster
      yield* Consumer.make({ group: "g", maxAttempts: 1 }, Subscription.make("orders", handler))
      yield* cluster.put({ topic: "orders", body, properties: { region: "eu\n    at FORGED\x1b[2J\u2028" } })
      yield* cluster.caughtUp("g")
      expect(witness.logs.join()).toContain("failed attempt 1")
      const all = [...witness.logs, ...witness.spanTexts(), ...witness.lines].join("\n")
      expect(all).not.toContain("card4111")
      expect(witness.lines.join("\n")).not.toMatch(/^\s*at FORGED|\u2028/m)
      expect(witness.lines.join("\n")).not.toContain("\x1b")
    }).pipe(
      Effect.scoped,
      Effect.provide(Layer.provideMerge(TestRocketMQ.layer({ topics: { orders: {} } }), witness.layer)),
    )
  })
}

it.effect("an ordinary failure keeps its name, its message, its cause and its stack", () => {
  const witness = makeWitness()
  return Effect.gen(function* () {
    const error = Object.assign(new Wrapped({ message: "out of stock" }), { cause: new RangeError("none left") })
    yield* Consumer.make(
      { group: "g" },
      Subscription.make("orders", () => Effect.fail(error)),
    )
    yield* (yield* FakeCluster).put({ topic: "orders", body })
    yield* TestClock.adjust(1)
    expect(witness.lines.join()).toMatch(/Wrapped: out of stock\n +at .*leaks\.test\.ts[^]*RangeError: none left/)
  }).pipe(
    Effect.scoped,
    Effect.provide(Layer.provideMerge(TestRocketMQ.layer({ topics: { orders: {} } }), witness.layer)),
  )
})

const key = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
const withVariables = (variables: Record<string, string>) =>
  ConfigProvider.layer(ConfigProvider.fromUnknown({ ROCKETMQ_NAMESRV_ADDR: "127.0.0.1:9876", ...variables }))

for (const variable of ["ROCKETMQ_TLS_KEY_FILE", "ROCKETMQ_TLS_CERT_FILE", "ROCKETMQ_TLS"]) {
  it.effect(`a key in ${variable} is not printed`, () =>
    Effect.gen(function* () {
      for (const value of [`-----BEGIN PRIVATE KEY-----\n${key}\n-----END PRIVATE KEY-----`, key, key.repeat(200)]) {
        const error = yield* Effect.flip(Effect.provide(RocketMQ.config, withVariables({ [variable]: value })))
        expect(error.message).toMatch(variable.endsWith("FILE") ? /the path of a PEM file/ : /true or false/)
        expect(dump(error)).not.toContain(key)
      }
    }),
  )
}

it.effect("credentials that cannot be parsed are not printed", () =>
  Effect.gen(function* () {
    const layer = TestRocketMQ.layer({ client: { credentials: parse("hunter2 and more") } })
    const error = yield* Effect.flip(Layer.build(layer))
    expect(error.message).toContain("the credentials did not load")
    expect(dump(error)).not.toContain("hunter2")
  }),
)

it.live("layerConfig gives each ConfigProvider its own client", () =>
  Effect.gen(function* () {
    const { nameServers } = yield* (yield* FakeCluster.make()).listen({ port: 0 })
    const tenant = (name: string) =>
      Layer.provide(
        RocketMQ.layerConfig,
        withVariables({ ROCKETMQ_NAMESRV_ADDR: [nameServers].flat().join(), ROCKETMQ_NAMESPACE: name }),
      )
    const both = Effect.provide(Effect.all([ClientConfig, Effect.provide(ClientConfig, tenant("b"))]), tenant("a"))
    expect((yield* both).map(({ namespace }) => namespace)).toEqual(["a", "b"])
  }),
)
