import { assert, describe } from "@effect/vitest"
import { Effect } from "effect"
import { Consumer, Producer, type ReceivedMessage, Subscription } from "effect-rocketmq"
import { afterAll, inject } from "vitest"
import { range, readAll } from "../../producer/support.ts"
import { behaviour, createTopic, eventually, target, unique } from "../../support/target.ts"
import { type JavaCompression, startJavaPeer } from "../support/index.ts"

const java = await startJavaPeer(inject("target"))
afterAll(() => java.stop())

const codecs = target.version === "5.5.1" ? (["zlib", "lz4", "zstd"] as const) : (["zlib"] as const)
const codecFlags = { zlib: 0x001, lz4: 0x101, zstd: 0x201 }
const fields = { tag: "订单🚀", keys: ["order-1", "键2"], properties: { 城市: "杭州", mood: "😀" }, flag: 7 }
const bodies = [Buffer.from("你好, RocketMQ 😀"), Buffer.from([0, 255, 128]), Buffer.from("大消息 🚀 ".repeat(20_000))]
const open = Effect.suspend(() => Producer.make({ group: unique("producer") }))

describe.concurrent("with the Java client", () => {
  for (const compression of codecs) {
    behaviour(`Java reads our messages, single and merged, with ${compression}`, () =>
      Effect.gen(function* () {
        const topic = yield* createTopic({ queues: 1, brokers: 1 })
        const producer = yield* Producer.make({ group: unique("producer"), compression })
        const messages = bodies.map((body) => ({ ...fields, topic, body }))
        const results = [
          ...(yield* Effect.forEach(messages, (message) => producer.send(message))),
          ...(yield* producer.sendBatch([...messages, ...messages])),
        ]
        const consumer = yield* Effect.promise(() => java.consume({ group: unique("java"), topic, tags: fields.tag }))
        const deliveries = yield* Effect.promise(() => consumer.waitFor(results.length).finally(consumer.stop))
        results.forEach(({ messageId }, index) => {
          const { body, flag, keys, properties, sysFlag, tag } = deliveries.find(
            (delivery) => delivery.messageId === messageId,
          )!
          assert.deepEqual({ tag, keys, flag, properties: { 城市: properties.城市, mood: properties.mood } }, fields)
          assert.isTrue(body.equals(bodies[index % 3]!))
          assert.strictEqual(sysFlag & 0x700, index % 3 === 2 ? codecFlags[compression] & 0x700 : 0)
        })
      }),
    )

    behaviour(`we read Java's messages, with ${compression}`, () =>
      Effect.gen(function* () {
        const topic = yield* createTopic({ queues: 1 })
        const messages = bodies.map((body) => ({
          ...fields,
          topic,
          body,
          compression: compression.toUpperCase() as JavaCompression,
        }))
        const results = yield* Effect.promise(() => java.sendAll(messages))
        const received = new Map<string, ReceivedMessage>()
        const keep = (message: ReceivedMessage) => Effect.sync(() => received.set(message.messageId, message))
        yield* Consumer.make({ group: unique("ours") }, Subscription.make(topic, keep, { tags: fields.tag }))
        yield* eventually(
          Effect.sync(() => received.size),
          (size) => size === 3,
        )
        results.forEach(({ messageId, offsetMessageId }, index) => {
          const { body, flag, keys, properties, tag, ...rest } = received.get(messageId)!
          assert.deepEqual({ tag, keys, properties, flag }, fields)
          assert.isTrue(bodies[index]!.equals(body))
          assert.deepEqual([rest.topic, received.get(messageId)!.offsetMessageId], [topic, offsetMessageId])
        })
      }),
    )
  }

  behaviour("Java replies to our request", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 1 })
      const replier = Effect.promise(() => java.consume({ group: unique("java"), topic, replyPrefix: "答: " }))
      yield* Effect.acquireRelease(replier, (consumer) => Effect.promise(consumer.stop))
      const reply = yield* (yield* open).request({ topic, body: "ping" }, { timeout: "50 seconds" })
      assert.strictEqual(reply.text, "答: ping")
    }),
  )

  behaviour("we reply to Java's request", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 1 })
      const producer = yield* open
      yield* Consumer.make(
        { group: unique("ours") },
        Subscription.make(topic, (request) => producer.reply(request, `答: ${request.text}`)),
      )
      assert.strictEqual((yield* Effect.promise(() => java.request({ topic, body: "ping" }))).text, "答: ping")
    }),
  )
})

behaviour(
  "100,000 concurrent sends over 100 keys are stored in call order, each on the queue that Java picks",
  () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 3 })
      const producer = yield* open
      const keyOf = (n: number) => `订单-${n % 100}`
      const picked = yield* Effect.promise(() =>
        java.sendAll(range(100).map((n) => ({ topic, body: "java", orderKey: keyOf(n) }))),
      )
      const send = (n: number) => producer.send({ topic, body: String(n), orderKey: keyOf(n) })
      yield* Effect.forEach(range(100_000), send, { concurrency: "unbounded", discard: true })

      const next = range(100)
      for (const { queue, text } of yield* eventually(readAll(topic), (all) => all.length >= 100_100)) {
        const [n, key] = [Number(text), Number(text) % 100]
        if (text === "java") continue
        const { brokerName, queueId } = picked[key]!.queue
        if (n !== next[key] || queue.brokerName !== brokerName || queue.queueId !== queueId)
          assert.fail(`${n} is out of place`)
        next[key] = n + 100
      }
      assert.deepEqual(
        next,
        range(100).map((key) => 100_000 + key),
      )
    }),
  180_000,
)
