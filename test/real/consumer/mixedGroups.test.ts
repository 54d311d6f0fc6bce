/** Groups that we share with Java members. */
import { Effect } from "effect"
import { describe, expect, inject } from "vitest"
import { RocketMQ } from "../../../src/index.ts"
import { member, numbers, send, sorted, texts } from "../../consumer/support.ts"
import { behaviour, client, createTopic, eventually, unique, until } from "../../support/target.ts"
import { javaPeer } from "./support.ts"

const target = inject("target")
const newNames = Effect.map(createTopic({ queues: 2 }), (topic) => ({ topic, group: unique("group") }))
const mismatch = eventually(RocketMQ.health, ({ problems }) => problems.some(({ kind }) => kind === "GroupMismatch"))

describe.concurrent("beside Java", () => {
  behaviour("a retry of ours reaches a Java member with its topic and its count", () =>
    Effect.gen(function* () {
      const names = yield* newNames
      const peer = yield* javaPeer(target)
      const java = yield* Effect.promise(() => peer.consume(names))
      // Java takes its half of the topic, and the retry queues that fall to it.
      const a = yield* member({ ...names, maxAttempts: 1000, handler: () => Effect.fail("no"), client: client() })
      yield* eventually(Effect.sync(a.queues), (queues) => queues.length === 2)
      yield* send(names.topic, numbers(8), () => ({ queue: a.queues()[0], tag: "t" }))
      yield* until(a.seen, 8)
      yield* a.close
      // Java may get the first deliveries too, since the queue has just changed hands.
      const retries = yield* eventually(
        Effect.sync(() => java.deliveries.filter(({ reconsumeTimes }) => reconsumeTimes > 0)),
        (found) => new Set(found.map(({ text }) => text)).size >= 8,
      )
      expect(sorted(new Set(retries.map(({ text }) => text)))).toEqual(numbers(8))
      expect(new Set(retries.map(({ tag, topic }) => `${topic} ${tag}`))).toEqual(new Set([`${names.topic} t`]))
    }),
  )

  behaviour("a lite pull member, which never reads retries, is a GroupMismatch", () =>
    Effect.gen(function* () {
      const names = yield* newNames
      const peer = yield* javaPeer(target)
      yield* member(names)
      yield* Effect.promise(() => peer.joinLitePull(names))
      expect((yield* mismatch).problems[0]?.message).toContain("lite pull")
    }),
  )

  behaviour("a member with another filter is a GroupMismatch that says messages are missed", () =>
    Effect.gen(function* () {
      const names = yield* newNames
      const peer = yield* javaPeer(target)
      yield* Effect.promise(() => peer.consume({ ...names, tags: "paid" }))
      yield* member({ ...names, tags: "paid || refunded" })
      expect((yield* mismatch).problems[0]?.message).toContain("messages are being missed")
    }),
  )

  behaviour("our broadcast member with another filter is a GroupMismatch, and leaves Java's filter in force", () =>
    Effect.gen(function* () {
      const names = yield* newNames
      const peer = yield* javaPeer(target)
      const java = yield* Effect.promise(() => peer.consume({ ...names, tags: "paid", broadcast: true }))
      const a = yield* member({ ...names, tags: "refunded", delivery: "broadcast" })
      yield* mismatch
      yield* send(names.topic, ["paid", "refunded"], (tag) => ({ tag }))
      expect((yield* until(java.deliveries, 1)).map(({ text }) => text)).toEqual(["paid"])
      expect(texts(yield* until(a.handled, 1))).toEqual(["refunded"])
    }),
  )
})
