import { Deferred, Effect, Schema } from "effect"
import { describe, expect } from "vitest"
import { Consumer, Producer, Subscription, Topic } from "../../src/index.ts"
import { member, numbers, send, texts } from "../consumer/support.ts"
import { behaviour, client, createTopic, eventually, unique, until } from "../support/target.ts"

const byKey = (all: ReadonlyArray<string>, keys: number) =>
  numbers(keys).map((key) => all.filter((text) => Number(text) % keys === Number(key)))

describe.concurrent(`ordered: "key"`, () => {
  behaviour("runs the keys of one queue side by side, and each in order, through retries", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 1, brokers: 1 })
      yield* send(topic, numbers(300), (text) => ({ orderKey: `k${Number(text) % 30}` }))
      const running = new Set<string | undefined>()
      let [most, overlaps] = [0, 0]
      const { handled } = yield* member({
        ...{ topic, group: unique("g"), ordered: "key", concurrency: 25 },
        handler: ({ attempt, orderKey, text }) => {
          if (running.has(orderKey)) overlaps++
          most = Math.max(most, running.add(orderKey).size)
          const result = Number(text) % 17 === 0 && attempt === 1 ? Consumer.retryAfter(30) : Effect.void
          return Effect.ensuring(
            Effect.delay(result, 10),
            Effect.sync(() => running.delete(orderKey)),
          )
        },
      })
      expect([byKey(texts(yield* until(handled, 300)), 30), most, overlaps]).toEqual([byKey(numbers(300), 30), 25, 0])
    }),
  )

  behaviour("orderBy takes the key from the value, also of a compressed body, and a dead letter frees its key", () =>
    Effect.gen(function* () {
      const Row = Schema.Struct({ n: Schema.Int, padding: Schema.String })
      const Rows = Topic.make(yield* createTopic({ queues: 1, brokers: 1 }), Row)
      const queue = { topic: Rows.name, brokerName: "broker-a", queueId: 0 }
      const producer = yield* Producer.make({ group: "p" })
      for (let n = 0; n < 12; n++)
        yield* producer.publish(Rows, { n, padding: "-".repeat(n % 2 ? 200_000 : 0) }, { queue })
      const release = yield* Deferred.make<void>()
      const done: Array<number> = []
      yield* Consumer.make(
        { group: unique("g"), ordered: "key" },
        Subscription.make(
          Rows,
          ({ value: { n } }) =>
            n === 1
              ? Effect.andThen(Deferred.await(release), Consumer.deadLetter("no"))
              : Effect.sync(() => done.push(n)),
          { orderBy: ({ value }) => value.n % 3 },
        ),
      )
      expect((yield* until(done, 8)).toSorted((a, b) => a - b)).toEqual([0, 2, 3, 5, 6, 8, 9, 11])
      yield* Deferred.succeed(release, undefined)
      expect((yield* until(done, 11)).slice(8)).toEqual([4, 7, 10])
    }),
  )

  behaviour("a member that joins and one that closes repeat nothing, and keep each key in order", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 2, brokers: 1 })
      yield* send(topic, numbers(800), (text) => ({ orderKey: `k${Number(text) % 20}` }))
      const done: Array<string> = []
      const options = {
        ...({ topic, group: unique("g"), ordered: "key" } as const),
        handler: ({ text }: { text: string }) =>
          Effect.delay(
            Effect.sync(() => done.push(text)),
            Number(text) % 20 < 2 ? 60 : 40,
          ),
      }
      const a = yield* member({ ...options, client: client() })
      yield* until(done, 100)
      const b = yield* member({ ...options, client: client() })
      yield* eventually(
        Effect.sync(() => b.handled.length + (done.length === 800 ? 1 : 0)),
        (count) => count > 0,
      )
      yield* a.close
      expect(byKey(yield* until(done, 800), 20)).toEqual(byKey(numbers(800), 20))
    }),
  )
})
