/** Fairness between subscriptions, postponing, and a member whose subscriptions change while it runs. */
import { Deferred, Effect, Exit, Scope, Stream } from "effect"
import { describe, expect } from "vitest"
import { Consumer, type ReceivedMessage, RocketMQ, Subscription } from "../../src/index.ts"
import { member, numbers, send, sorted, texts } from "../consumer/support.ts"
import { behaviour, client, createTopic, eventually, target, unique, until } from "../support/target.ts"

const kinds = {
  clustered: {},
  ordered: { ordered: true },
  "ordered by key": { ordered: "key" },
  broadcast: { delivery: "broadcast", from: "earliest" },
  ...(target.hasPop && { pop: { delivery: "pop" } }),
} as Record<string, Partial<Consumer.Options>>

const into = (list: Array<ReceivedMessage>) => (message: ReceivedMessage) => Effect.sync(() => list.push(message))
const twoTopics = Effect.all([createTopic({ queues: 2, brokers: 1 }), createTopic({ queues: 2, brokers: 1 })])

describe.concurrent("subscriptions", () => {
  behaviour("one that is full holds up neither another topic nor its retries", () =>
    Effect.gen(function* () {
      const [slow, quick] = yield* twoTopics
      const release = yield* Deferred.make<void>()
      const [failed, waiting, done] = [[], [], []] as [ReceivedMessage[], ReceivedMessage[], ReceivedMessage[]]
      yield* Consumer.make(
        { group: unique("g"), concurrency: 1 },
        Subscription.make(
          slow,
          (message) =>
            message.attempt === 1
              ? Effect.andThen(into(failed)(message), Consumer.retryAfter(1))
              : Effect.andThen(into(waiting)(message), Deferred.await(release)),
          { concurrency: 3 },
        ),
        Subscription.make(quick, (message) => (message.attempt === 1 ? Consumer.retryAfter(1) : into(done)(message))),
      )
      yield* Effect.addFinalizer(() => Deferred.succeed(release, undefined))
      // More retries than a queue's prefetch.
      yield* send(slow, numbers(300))
      yield* until(waiting, 3)
      yield* send(quick, ["q"])
      expect([texts(yield* until(done, 1)), waiting.length]).toEqual([["q"], 3])
    }),
  )

  for (const [kind, options] of Object.entries(kinds)) {
    behaviour(`postpone uses no attempt and is no failure: ${kind}`, () =>
      Effect.gen(function* () {
        const topic = yield* createTopic({ queues: 1, brokers: 1 })
        let left = 2
        const { handled, problems, seen } = yield* member({
          ...{ topic, group: unique("g"), maxAttempts: 1, ...options },
          handler: () => (left-- > 0 ? Consumer.postpone(100) : Effect.void),
        })
        yield* send(topic, ["a"])
        yield* until(handled, 1)
        expect([seen.map(({ attempt }) => attempt), yield* problems]).toEqual([[1, 1, 1], []])
      }),
    )

    behaviour(`one that is taken away drains and commits, and goes on from there when added again: ${kind}`, () =>
      Effect.gen(function* () {
        const [first, second] = yield* twoTopics
        const [began, done] = [[] as Array<ReceivedMessage>, [] as Array<ReceivedMessage>]
        const consumer = yield* Consumer.make(
          { group: unique("g"), ...options },
          Subscription.make(first, () => Effect.void),
        )
        const added = Subscription.make(second, (one) =>
          Effect.andThen(into(began)(one), Effect.delay(into(done)(one), 200)),
        )
        const scope = yield* Scope.make()
        yield* Scope.provide(consumer.subscribe(added), scope)
        expect((yield* Effect.flip(consumer.subscribe(added)))._tag).toBe("InvalidConfigError")
        yield* send(second, ["0"])
        yield* until(began, 1)
        yield* Scope.close(scope, Exit.void)
        const [queues] = yield* Stream.runCollect(Stream.take(consumer.assignments, 1))
        expect([texts(done), new Set(queues?.map(({ topic }) => topic))]).toEqual([["0"], new Set([first])])
        yield* send(second, ["1", "2"])
        yield* Effect.sleep(300)
        expect(began).toHaveLength(1)
        yield* consumer.subscribe(added)
        expect(sorted(texts(yield* until(done, 3)))).toEqual(numbers(3))
      }),
    )
  }

  behaviour("two members share a topic that both add, and the one that keeps it takes all its queues at once", () =>
    Effect.gen(function* () {
      const [topic, second] = yield* twoTopics
      const group = unique("g")
      const [a, b] = yield* Effect.forEach([0, 1], () => member({ topic, group, client: client() }))
      const done: Array<ReceivedMessage> = []
      const scope = yield* Scope.make()
      const shares = Effect.sync(() =>
        [a!, b!].map((one) => one.queues().filter((q) => q.topic === second).length).join(),
      )
      yield* a!.consumer.subscribe(Subscription.make(second, into(done)))
      // Behind a proxy a member cannot ask another for its topics, so the other's share waits for it.
      yield* eventually(shares, (now) => now === (target.isProxy ? "1,0" : "2,0"), "10 seconds")
      yield* Scope.provide(b!.consumer.subscribe(Subscription.make(second, into(done))), scope)
      yield* eventually(shares, (now) => now === "1,1", "10 seconds")
      yield* Scope.close(scope, Exit.void)
      if (target.isProxy) yield* b!.close
      yield* eventually(shares, (now) => (target.isProxy ? now.startsWith("2,") : now === "2,0"), "10 seconds")
      yield* send(second, numbers(8))
      expect(sorted(texts(yield* until(done, 8)))).toEqual(numbers(8))
    }),
  )

  behaviour("drain stops every consumer at once, and waits for the running handlers", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 1, brokers: 1 })
      yield* send(topic, numbers(40))
      const options = { topic, concurrency: 1, handler: () => Effect.sleep(200) }
      const all = yield* Effect.forEach(Object.values(kinds), (kind) =>
        member({ ...options, group: unique("g"), ...kind }),
      )
      yield* Effect.forEach(all, ({ seen }) => until(seen, 1))
      const started = all.map(({ seen }) => seen.length)
      yield* RocketMQ.drain
      expect(all.map(({ handled }) => handled.length)).toEqual(started)
      yield* Effect.forEach(all, ({ consumer }) => consumer.resume)
      yield* Effect.sleep(300)
      expect(all.map(({ seen }) => seen.length)).toEqual(started)
      expect(yield* RocketMQ.health).toMatchObject({ canSend: true, canConsume: false })
    }),
  )

  behaviour("a stream's reader can postpone", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 1, brokers: 1 })
      yield* send(topic, ["a"])
      const attempts = yield* Consumer.stream({ topic, group: unique("g"), maxAttempts: 1 }).pipe(
        Stream.mapEffect(({ fail, message }) => Effect.as(fail(Consumer.postpone(1)), message.attempt)),
        Stream.take(2),
        Stream.runCollect,
      )
      expect(attempts).toEqual([1, 1])
    }),
  )
})
