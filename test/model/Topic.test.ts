import { Effect, Schema } from "effect"
import { expect, test } from "vitest"
import { type ReceivedMessage, Topic } from "../../src/index.ts"

const Order = Schema.Struct({ id: Schema.String, cents: Schema.BigInt, at: Schema.Date })
const Orders = Topic.make("orders", Order, { tag: "new", keys: ({ id }) => [id], orderKey: ({ id }) => id })
const order = { id: "o-1", cents: 2n ** 60n, at: new Date(0) }

const decode = (text: string) =>
  Topic.decode(Orders, Object.freeze({ text, body: Buffer.from(text) }) as unknown as ReceivedMessage)

test("a value comes back as it was sent, and given fields win over derived ones", () => {
  const message = Topic.message(Orders, order, { tag: "rush" })
  expect(message).toMatchObject({ topic: "orders", tag: "rush", keys: ["o-1"], orderKey: "o-1" })
  expect(Effect.runSync(decode(message.body as string)).value).toEqual(order)
})

// The error is logged when a handler's message fails.
test.each([`card-4111`, `{"id":["card-4111"]}`, `{"id":"a","cents":"card-4111"}`])(
  "the error for %s quotes no body",
  (text) => {
    const error = Effect.runSync(Effect.flip(decode(text)))
    expect(error.message).toContain("does not match the Schema of orders")
    expect(error.message).not.toContain("4111")
  },
)

test("null leaves out a field that the topic derives", () => {
  const { keys, orderKey, tag } = Topic.message(Orders, order, {
    orderKey: null,
    keys: null,
    tag: undefined,
    delayLevel: 1,
  })
  expect([tag, keys, orderKey]).toEqual(["new", undefined, undefined])
})
