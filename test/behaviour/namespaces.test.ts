import { expect } from "@effect/vitest"
import { Effect, Layer, Stream } from "effect"
import { Admin, Consumer, Producer, Reader, Subscription, Transaction } from "../../src/index.ts"
import { behaviour, client, createTopic, directClient, eventually, target, unique } from "../support/target.ts"

const readAll = (topic: string) =>
  Stream.runCollect(Reader.stream({ topic, from: "earliest", until: "end" })).pipe(Effect.orElseSucceed(() => []))

behaviour("a namespace is on the wire of every path, and users see only plain names", () =>
  Effect.gen(function* () {
    const [namespace, topic, group] = [unique("ns"), unique("t"), unique("g")]
    const seen: Array<string> = []

    yield* Effect.gen(function* () {
      const admin = yield* Admin
      const attributes = target.isProxy ? { "message.type": "MIXED" } : undefined
      yield* admin.createTopic(topic, { queues: 1, attributes })
      expect(yield* admin.listTopics()).toEqual([topic])
      const transactions = [Transaction.check(topic, () => Effect.succeed("unknown"))]
      const producer = yield* Producer.make({ group: unique("p"), transactions })
      yield* Consumer.make(
        { group, maxAttempts: 2 },
        Subscription.make(topic, (message) => {
          seen.push(`${message.text} ${message.topic} ${message.queue.topic}`)
          if (message.text === "poison") return Effect.fail("never works")
          return message.text === "question" && target.hasReplies ? producer.reply(message, "answer") : Effect.void
        }),
      )
      expect((yield* producer.send({ topic, body: "poison", keys: ["k"] })).queue.topic).toBe(topic)
      yield* producer.transaction({ topic, body: "committed" }, Effect.void)
      const question = { topic, body: "question" }
      if (target.hasReplies) expect((yield* producer.request(question, { timeout: "30 seconds" })).text).toBe("answer")
      else yield* producer.send(question)

      const [letter] = yield* eventually(readAll(Consumer.deadLetterTopic(group)), (found) => found.length === 1)
      expect(letter?.queue.topic).toBe(`%DLQ%${group}`)
      yield* eventually(
        Effect.sync(() => seen.length),
        (count) => count >= 4,
      )
      const lag = yield* eventually(admin.lag(group, { topic }), (found) => found.lag === 0)
      const found = yield* admin.messagesByKey(topic, "k")
      expect(found.messages.map((message) => message.topic)).toEqual([topic])
      expect(JSON.stringify(lag)).not.toContain(namespace)
      const missing = yield* Effect.flip(Stream.runDrain(Reader.stream({ topic: "absent", until: "end" })))
      expect(missing).toMatchObject({ _tag: "TopicNotFoundError", topic: "absent" })
    }).pipe(
      Effect.scoped,
      Effect.provide(Layer.merge(Layer.provide(Admin.layer, directClient({ namespace })), client({ namespace }))),
    )

    const firsts = ["committed", "poison", "question"].map((text) => `${text} ${topic} ${topic}`)
    expect(new Set(seen)).toEqual(new Set([...firsts, `poison ${topic} %RETRY%${group}`]))
    const wireNames = [`${namespace}%${topic}`, `%RETRY%${namespace}%${group}`, `%DLQ%${namespace}%${group}`, topic]
    expect((yield* Effect.forEach(wireNames, readAll)).map(({ length }) => length)).toEqual([3, 1, 1, 0])
  }),
)

behaviour("namespaceV2 travels beside names, which stay plain", () =>
  Effect.gen(function* () {
    const topic = yield* createTopic({ queues: 1 })
    const seen: Array<string> = []
    yield* Effect.gen(function* () {
      yield* Consumer.make(
        { group: unique("g") },
        Subscription.make(topic, ({ text }) => Effect.sync(() => seen.push(text))),
      )
      yield* (yield* Producer.make({ group: unique("p") })).send({ topic, body: "x" })
      yield* eventually(
        Effect.sync(() => seen),
        ({ length }) => length > 0,
      )
    }).pipe(Effect.scoped, Effect.provide(client({ namespaceV2: "dev" })))
    expect(yield* readAll(topic)).toHaveLength(1)
  }),
)
