import { Effect, Layer, Schema } from "effect"
import { expect, test } from "vitest"
import { ClientConfig, type Message, Topic, Validators } from "../../src/index.ts"
import { vectors } from "../vectors/load.ts"

const { checkGroup, checkMessage, checkTopic } = Effect.runSync(
  Effect.provide(Validators, Layer.provide(Validators.layer, ClientConfig.layer({ nameServers: "127.0.0.1" }))),
)

const accepts = (check: Effect.Effect<void, unknown>): boolean => Effect.runSync(Effect.isSuccess(check))

// A group may be as long as on 4.9.3, unless its retry topic's name would be too long.
test.each(vectors("validators", "group").filter(({ versions }) => versions.includes("4.9.3")))("$name", (vector) => {
  const { accepted, consumerAccepted, producerAccepted, value } = vector
  expect(accepts(checkGroup(value))).toBe(accepted)
  expect(accepts(checkGroup(value, "producer"))).toBe(producerAccepted)
  expect(accepts(checkGroup(value, "consumer"))).toBe(consumerAccepted && value.length <= 120)
})

test.each(vectors("validators", "topic").filter(({ versions }) => versions.includes("5.5.1")))("$name", (vector) => {
  expect(accepts(checkTopic(vector.value))).toBe(vector.accepted)
  expect(accepts(checkMessage({ topic: vector.value, body: "x" }))).toBe(vector.sendAccepted)
})

test("a bad name is caught by tag, and says what is allowed", () => {
  const caught = Effect.catchTag(checkTopic("my.topic"), "InvalidNameError", (error) => Effect.succeed(error.message))
  expect(Effect.runSync(caught)).toMatch(/topic name "my.topic": use only ASCII letters/)
})

const refusedField = (fields: Partial<Message>) =>
  Effect.runSync(
    Effect.catchTag(checkMessage({ topic: "t", body: "x", ...fields }), "InvalidMessageError", ({ field }) =>
      Effect.succeed(field),
    ),
  )

test.each<[string, Partial<Message>, string | undefined]>([
  ["a body of 4 MiB", { body: new Uint8Array(4 << 20) }, undefined],
  ["text in any script", { tag: "订单", keys: ["🚀"], properties: { 键: "值 =;" } }, undefined],
  ["an empty body", { body: "" }, "body"],
  ["a body of 4 MiB and a byte", { body: new Uint8Array((4 << 20) + 1) }, "body"],
  ["a body that is too long only in bytes", { body: "订".repeat(2 << 20) }, "body"],
  ["a tag that no filter selects", { tag: "a||b" }, "tag"],
  ["a tag with a space at its end", { tag: "a " }, "tag"],
  ["a key with a space", { keys: ["a b"] }, "keys"],
  ["a separator in a value", { properties: { a: "x\x02DELAY\x013" } }, "properties.a"],
  ["a separator in a name", { properties: { "a\x01": "x" } }, "properties"],
  ["a separator in an order key", { orderKey: "a\x02" }, "orderKey"],
  ["an empty value", { properties: { a: "" } }, "properties.a"],
  ["a reserved property", { properties: { DELAY: "1" } }, "properties.DELAY"],
  ["32 KiB of properties", { properties: { a: "订".repeat(11_000) } }, "properties"],
  ["a flag past 32 bits", { flag: 2 ** 31 }, "flag"],
  ["a negative queue", { queue: { topic: "t", brokerName: "b", queueId: -1 } }, "queue"],
  ["delay level 19", { delayLevel: 19 }, "delayLevel"],
  ["an invalid date", { deliverAt: new Date(NaN) }, "deliverAt"],
  ["two delays", { delayLevel: 1, deliverAt: new Date(0) }, "deliverAt"],
  ["an order with a delay", { orderKey: "k", delayLevel: 1 }, "orderKey"],
  ["a value that its Schema refuses", Topic.message(Topic.make("t", Schema.Int), 1.5), "body"],
])("%s", (_, fields, field) => {
  expect(refusedField(fields)).toBe(field)
})
