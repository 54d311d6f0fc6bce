/** Messages that other RocketMQ clients have garbled or missed, which only a real broker can judge. */
import { expect } from "@effect/vitest"
import { Effect } from "effect"
import { Consumer, type Message, Producer, type ReceivedMessage, Subscription } from "../../src/index.ts"
import { behaviour, createTopic, eventually, unique } from "../support/target.ts"

/** Sends one batch to a new topic, and gives the first `count` messages that a consumer then gets. */
const roundTrip = Effect.fnUntraced(function* (
  messages: ReadonlyArray<Omit<Message, "topic">>,
  count: number,
  filter: Subscription.Options = {},
) {
  const topic = yield* createTopic({ queues: 1, brokers: 1 })
  const producer = yield* Producer.make({ group: unique("producer") })
  yield* producer.sendBatch(messages.map((message) => ({ ...message, topic })))
  const handled: Array<ReceivedMessage> = []
  const subscription = Subscription.make(topic, (message) => Effect.sync(() => handled.push(message)), filter)
  yield* Consumer.make({ group: unique("group"), ordered: true }, subscription)
  return yield* eventually(Effect.succeed(handled), ({ length }) => length >= count)
})

behaviour("Chinese text and emoji stay whole in a body, a tag, a key and a property", () =>
  Effect.gen(function* () {
    const fields = { tag: "订单", keys: ["键🚀"], properties: { 城市: "杭州" } }
    const handled = yield* roundTrip([{ body: "你好，世界🚀", ...fields }, { body: "next" }], 2)
    expect(handled).toMatchObject([{ text: "你好，世界🚀", ...fields }, { text: "next" }])
  }),
)

behaviour("a tag whose hash overflows 32 bits, or is negative, still filters", () =>
  Effect.gen(function* () {
    const tags = ["polygenelubricants", "a-tag-that-is-long-enough-to-overflow", "已支付的订单🚀"]
    const messages = tags.flatMap((tag) => [
      { body: "skipped", tag: `${tag}!` },
      { body: tag, tag },
    ])
    expect((yield* roundTrip(messages, 3, { tags })).map(({ text }) => text)).toEqual(tags)
  }),
)

behaviour("a batch past the compression threshold arrives as separate messages, each with its own id and keys", () =>
  Effect.gen(function* () {
    const sent = [3000, 3001, 3002, 9000, 9001].map((size) => ({ body: "x".repeat(size), keys: [`${size}`] }))
    const handled = (yield* roundTrip(sent, sent.length)).toSorted((a, b) => a.body.length - b.body.length)
    expect(handled.map(({ keys, text }) => ({ body: text, keys }))).toEqual(sent)
    expect(new Set(handled.map(({ messageId }) => messageId)).size).toBe(sent.length)
  }),
)
