import { Effect } from "effect"
import { expect, inject } from "vitest"
import { adminTest, mark, queueOf, sendTo } from "../admin/support.ts"
import { createTopic, eventually, unique } from "../support/target.ts"
import { mqadmin, startJavaPeer } from "./support/index.ts"

const target = inject("target")

/** The cells of each line that names a broker, from that name on. */
const rows = (cells: number, ...args: Array<string>) =>
  Effect.map(
    Effect.promise(() => mqadmin(target, ...args)),
    (output) => [...output.matchAll(/broker-[ab] .*/g)].map(([line]) => line.split(/\s+/, cells).join(" ")),
  )

adminTest("offsets and lag equal mqadmin's", (admin) =>
  Effect.gen(function* () {
    const [group, topic] = [unique("g"), yield* createTopic({ queues: 2 })]
    yield* admin.createGroup(group)
    // mqadmin finds a group's brokers through its retry topic.
    yield* admin.createTopic(`%RETRY%${group}`, { queues: 1 })
    yield* sendTo(queueOf(topic), "ab")
    yield* sendTo(queueOf(topic, "broker-b", 1), "cde")
    const to = yield* mark
    yield* sendTo(queueOf(topic), "fghij")
    yield* sendTo(queueOf(topic, "broker-b", 0), "k")
    const { queues } = yield* eventually(admin.describeTopic(topic), ({ messages }) => messages === 11)
    yield* admin.resetOffsets(group, { topic, to })
    const lag = yield* admin.lag(group)

    expect(lag.queues.map((queue) => queue.lag)).toEqual([5, 0, 1, 0])
    expect(yield* rows(4, "topicStatus", "-t", topic)).toEqual(
      queues.map((q) => [q.queue.brokerName, q.queue.queueId, q.minOffset, q.maxOffset].join(" ")),
    )
    expect(yield* rows(5, "consumerProgress", "-g", group)).toEqual(
      lag.queues.map((q) => [q.queue.brokerName, q.queue.queueId, q.maxOffset, q.offset, q.lag].join(" ")),
    )
  }),
)

adminTest("a running Java consumer is listed, gets its dead letters again, and follows a reset", (admin) =>
  Effect.gen(function* () {
    const [group, topic] = [unique("g"), yield* createTopic({ queues: 1, brokers: 1 })]
    const java = yield* Effect.acquireRelease(
      Effect.promise(() => startJavaPeer(target)),
      (peer) => Effect.promise(peer.stop),
    )
    const [sent] = yield* sendTo(queueOf(topic), "a")
    const consumer = yield* Effect.promise(() => java.consume({ group, topic, failFirst: 1, maxReconsumeTimes: 0 }))
    yield* Effect.promise(() => consumer.waitFor(1))
    yield* eventually(admin.lag(group, { topic }), ({ deadLetters, lag }) => deadLetters === 1 && lag === 0)
    expect((yield* admin.members(group)).members).toMatchObject([{ clientId: consumer.clientId, language: "JAVA" }])

    expect(yield* admin.redrive(group)).toBe(1)
    const [, again] = yield* Effect.promise(() => consumer.waitFor(2))
    expect(again).toMatchObject({ topic, text: "a", messageId: sent?.messageId, failed: false })

    yield* admin.resetOffsets(group, { topic, to: "earliest" })
    yield* sendTo(queueOf(topic), "b")
    yield* Effect.promise(() => consumer.waitFor((all) => all.filter(({ text }) => text === "a").length === 3))
  }),
)
