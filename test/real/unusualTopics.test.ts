/** Kinds of topic that RocketMQ 5 has and the fake does not. */
import { describe, expect } from "@effect/vitest"
import { Effect } from "effect"
import { inject } from "vitest"
import { Admin, Command, Consumer, RouteCache } from "../../src/index.ts"
import { encodeBatch } from "../../src/protocol/Batch.ts"
import { encodeProperty } from "../../src/protocol/Properties.ts"
import { makeCall } from "../../src/remoting/call.ts"
import { Requests } from "../../src/testing/index.ts"
import { member, numbers, sorted, texts } from "../consumer/support.ts"
import { readAll } from "../producer/support.ts"
import { behaviour, client, eventually, target, unique, until } from "../support/target.ts"
import { mqadmin } from "./support/index.ts"

describe.runIf(target.version === "5.5.1").concurrent("RocketMQ 5", () => {
  behaviour("a static topic is refused by every way of reading", () =>
    Effect.gen(function* () {
      const topic = unique("static")
      const create = ["updateStaticTopic", "-t", topic, "-b", "broker-a", "-qn", "2"]
      expect(yield* Effect.promise(() => mqadmin(inject("target"), ...create))).not.toContain("Exception")
      yield* eventually(Effect.isSuccess(RouteCache.use(({ refresh }) => refresh(topic))), Boolean)
      const ways: ReadonlyArray<Effect.Effect<unknown, unknown, unknown>> = [
        readAll(topic),
        member({ group: unique("group"), topic }),
        member({ group: unique("group"), topic, delivery: "pop" }),
      ]
      for (const way of ways) {
        expect(yield* Effect.flip(way as Effect.Effect<unknown, unknown>)).toMatchObject({
          _tag: "UnsupportedFeatureError",
        })
      }
    }),
  )

  behaviour(
    "POP refuses a BatchCQ topic, handles its batches if it may not see the type, and pull dead-letters from it",
    () =>
      Effect.gen(function* () {
        const topic = unique("batches")
        const attributes = { "queue.type": "BatchCQ" }
        yield* Effect.provide(
          Admin.use((admin) => admin.createTopic(topic, { queues: 1, attributes })),
          Admin.layer,
        )
        const address = (yield* (yield* RouteCache).get(topic)).brokers.get("broker-a")?.master ?? ""
        for (const first of [0, 4, 8]) {
          const items = numbers(4, first).map((text) => ({
            flag: 0,
            body: Buffer.from(text),
            properties: encodeProperty("UNIQ_KEY", `id-${text}`),
          }))
          yield* (yield* makeCall)(address, Requests.Send, {
            ...{ producerGroup: "java", topic, defaultTopic: "TBW102", defaultTopicQueueNums: 1, queueId: 0 },
            ...{ sysFlag: 0, flag: 0, bornTimestamp: Date.now(), batch: true, body: encodeBatch(items) },
            properties: encodeProperty("UNIQ_KEY", `batch-${first}`),
          })
        }
        const refusal = yield* Effect.flip(member({ group: unique("group"), topic, delivery: "pop" }))
        expect(refusal).toMatchObject({ _tag: "UnsupportedFeatureError", feature: "POP on a BatchCQ topic" })
        const a = yield* member({
          client: client({
            requestHook: (_, command, next) =>
              command.code === Requests.GetTopicConfig.code
                ? Effect.succeed(Command.make({ code: 16 }))
                : next(command),
          }),
          group: unique("group"),
          topic,
          delivery: "pop",
          handler: ({ attempt, text }) => (text === "5" && attempt === 1 ? Consumer.retryAfter(0) : Effect.void),
        })
        expect(sorted(texts(yield* until(a.handled, 12)))).toEqual(numbers(12))

        const group = unique("group")
        const handler = ({ text }: { text: string }) => (text === "5" ? Effect.fail("no") : Effect.void)
        const pulling = yield* member({ group, topic, maxAttempts: 2, handler })
        const dead = Effect.orElseSucceed(readAll(Consumer.deadLetterTopic(group)), () => [])
        expect(texts(yield* eventually(dead, ({ length }) => length > 0))).toEqual(["5"])
        expect(texts(pulling.seen).filter((text) => text === "5")).toHaveLength(2)
      }),
  )
})
