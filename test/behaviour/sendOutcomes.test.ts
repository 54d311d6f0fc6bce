import { describe, expect } from "@effect/vitest"
import { Effect, Result } from "effect"
import { Producer } from "../../src/index.ts"
import { range, readAll } from "../producer/support.ts"
import { behaviour, createTopic, eventually, operator, target, unique } from "../support/target.ts"

const together = { concurrency: "unbounded" } as const

describe.runIf(target.version === "5.5.1").concurrent("on RocketMQ 5.5", () => {
  behaviour("a compacted topic refuses messages with no key, merged or batched as they would be alone", () =>
    Effect.gen(function* () {
      const topic = unique("compacted")
      const attributes = { "cleanup.policy": "COMPACTION" }
      yield* (yield* operator).createTopic(topic, { queues: 1, attributes })
      const producer = yield* Producer.make({ group: unique("shop") })
      const keyless = range(20).map((n) => ({ topic, body: `${n}` }))
      const mixed = keyless.map((message, n) => (n % 2 === 0 ? { ...message, keys: [`k${n}`] } : message))
      const outcome = (result: Result.Result<unknown, { _tag: string }>) =>
        Result.isSuccess(result) ? "stored" : result.failure._tag
      for (const messages of [keyless, mixed, mixed, keyless]) {
        const expected = messages.map((message) => ("keys" in message ? "stored" : "BrokerError"))
        const merged = yield* Effect.forEach(messages, (message) => Effect.result(producer.send(message)), together)
        expect(merged.map(outcome)).toEqual(expected)
        const batch = yield* Effect.flip(producer.sendBatch(messages))
        expect(batch._tag === "BatchSendError" && batch.results.map(outcome)).toEqual(expected)
      }
    }),
  )

  behaviour("a message with a priority is reported in the queue that the broker chose", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 4, brokers: 1 })
      const producer = yield* Producer.make({ group: unique("shop") })
      const results = yield* Effect.forEach(range(12), (n) =>
        producer.send({ topic, body: "x", properties: { _SYS_MSG_PRIORITY_: `${n % 6}` } }),
      )
      expect(results.map(({ queue }) => queue.queueId)).toEqual(range(12).map((n) => Math.min(n % 6, 3)))
      const stored = yield* eventually(readAll(topic), (all) => all.length === 12)
      const places = (all: typeof results) => new Map(all.map(({ messageId, queue }) => [messageId, queue]))
      expect(places(stored)).toEqual(places(results))
    }),
  )
})

behaviour("the properties of lite topics are refused", () =>
  Effect.gen(function* () {
    const topic = yield* createTopic({ queues: 1, brokers: 1 })
    const producer = yield* Producer.make({ group: unique("shop") })
    for (const name of ["__LITE_TOPIC", "INNER_MULTI_DISPATCH"]) {
      const error = yield* Effect.flip(producer.send({ topic, body: "x", properties: { [name]: "chat" } }))
      expect(error).toMatchObject({ _tag: "InvalidMessageError", field: `properties.${name}` })
    }
  }),
)
