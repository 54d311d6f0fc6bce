import { Effect } from "effect"
import { expect } from "vitest"
import { Producer } from "../../src/index.ts"
import { adminTest, mark, queueOf, sendAll } from "../admin/support.ts"
import { createTopic, eventually } from "../support/target.ts"

const texts = (found: { messages: ReadonlyArray<{ text: string }> }) => found.messages.map(({ text }) => text)

adminTest("finds a message by either id", (admin) =>
  Effect.gen(function* () {
    const topic = yield* createTopic({ queues: 1 })
    const body = "compressed ".repeat(1000)
    const sent = yield* Producer.use((producer) =>
      producer.send({ topic, body, tag: "t", queue: queueOf(topic, "broker-b") }),
    )
    const expected = { topic, text: body, tag: "t", messageId: sent.messageId, queue: sent.queue }
    const found = yield* eventually(admin.messagesById(topic, sent.messageId), ({ messages }) => messages.length > 0)
    expect(found).toMatchObject({ messages: [expected], truncated: false })
    expect(yield* admin.messageByOffsetId(sent.offsetMessageId.toLowerCase())).toMatchObject(expected)

    expect(texts(yield* admin.messagesById(topic, "0".repeat(32)))).toEqual([])
    const past = `${sent.offsetMessageId.slice(0, 16)}00FFFFFFFFFFFFFF`
    expect((yield* Effect.flip(admin.messageByOffsetId(past)))._tag).toBe("MessageNotFoundError")
  }),
)

adminTest("finds messages by key on every broker, exactly within a time range", (admin) =>
  Effect.gen(function* () {
    const topic = yield* createTopic({ queues: 1 })
    const send = (body: string, broker: string, ...keys: Array<string>) =>
      Effect.andThen(sendAll([{ topic, body, keys, queue: queueOf(topic, broker) }]), mark)
    // "Aa" and "BB" have the same hash.
    const from = yield* send("first", "broker-a", "Aa")
    yield* send("other", "broker-a", "BB")
    const to = yield* send("second", "broker-b", "x", "Aa")
    yield* send("third", "broker-a", "Aa")

    const all = yield* eventually(admin.messagesByKey(topic, "Aa"), ({ messages }) => messages.length >= 3)
    expect([texts(all), all.truncated]).toEqual([["first", "second", "third"], false])
    expect(texts(yield* admin.messagesByKey(topic, "Aa", { from, to }))).toEqual(["second"])
    const newest = yield* admin.messagesByKey(topic, "Aa", { limit: 2 })
    expect([texts(newest), newest.truncated]).toEqual([["second", "third"], true])
  }),
)

adminTest("reads past a broker's 64 results, and says so where it cannot", (admin) =>
  Effect.gen(function* () {
    const topic = yield* createTopic({ queues: 1, brokers: 1 })
    const burst = (key: string, length: number) =>
      Producer.use((producer) => producer.sendBatch(Array.from({ length }, () => ({ topic, body: "x", keys: [key] }))))
    yield* burst("spread", 40)
    // The index tells only seconds apart.
    yield* Effect.sleep("1100 millis")
    yield* burst("spread", 40)
    yield* burst("dense", 200)

    const dense = yield* eventually(admin.messagesByKey(topic, "dense", { limit: 1000 }), (found) => found.truncated)
    expect(dense.messages.length).toBeGreaterThanOrEqual(64)
    const spread = yield* admin.messagesByKey(topic, "spread")
    expect(spread.messages.map(({ queueOffset }) => queueOffset)).toEqual(Array.from({ length: 80 }, (_, n) => n))
    expect(spread.truncated).toBe(false)
  }),
)
