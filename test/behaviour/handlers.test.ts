import { describe, expect } from "@effect/vitest"
import { Effect, Exit, Stream } from "effect"
import { Consumer, Reader, type ReceivedMessage, Subscription } from "../../src/index.ts"
import { captureLogs, member, numbers, send, texts } from "../consumer/support.ts"
import { behaviour, createTopic, eventually, target, unique, until } from "../support/target.ts"

const deadLettersOf = (group: string) =>
  Effect.orElseSucceed(
    Stream.runCollect(Reader.stream({ topic: Consumer.deadLetterTopic(group), until: "end" })),
    () => [],
  )

const lazy = Effect.sync(() => "work")
const mistakes: Record<string, readonly [handler: () => unknown, log: string]> = {
  deadLetter: [() => Effect.tryPromise(async () => Consumer.deadLetter("no such customer")), "no such customer"],
  "not run": [() => Effect.sync(() => lazy), "return yield*"],
  "not run, in a list": [() => Effect.sync(() => [1, lazy]), "return yield*"],
  "not awaited": [() => Effect.sync(() => Promise.reject(new Error("late"))), "Effect.tryPromise"],
  "not awaited, in a list": [() => Effect.succeed([Promise.resolve()]), "Effect.tryPromise"],
  async: [() => Promise.reject(new Error("late")), "Wrap an async function"],
  plain: [() => undefined, "Effect.sync"],
}

describe.concurrent("a handler", () => {
  for (const [name, [handler, log]] of Object.entries(mistakes)) {
    behaviour(`whose result is a mistake does not acknowledge: ${name}`, () =>
      Effect.gen(function* () {
        const [group, topic, logs] = [unique("group"), yield* createTopic({ queues: 1, brokers: 1 }), captureLogs()]
        const subscription = Subscription.make(topic, handler as () => Effect.Effect<void>)
        yield* Effect.provide(Consumer.make({ group, maxAttempts: 1 }, subscription), logs.layer)
        yield* send(topic, ["x"])
        expect(texts(yield* eventually(deadLettersOf(group), (all) => all.length > 0))).toEqual(["x"])
        expect(logs.lines.join()).toContain(log)
      }),
    )
  }

  behaviour("may return retryAfter as a value, and succeed with an Exit, a Fiber or an error", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 1, brokers: 1 })
      const values = [Exit.fail("caught"), Effect.runFork(Effect.void), new Error("reported"), Consumer.retryAfter(0)]
      const seen: Array<string> = []
      const handler = ({ attempt, text }: ReceivedMessage) =>
        Effect.sync((): unknown => (seen.push(`${text}/${attempt}`), attempt === 1 ? values[Number(text)] : undefined))
      yield* Consumer.make({ group: unique("group"), ordered: true }, Subscription.make(topic, handler))
      yield* send(topic, numbers(4), () => ({ orderKey: "k" }))
      expect(yield* until(seen, 5)).toEqual(["0/1", "1/1", "2/1", "3/1", "3/2"])
    }),
  )

  behaviour("has a Scope of its own, which closes before its message is settled", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 1, brokers: 1 })
      const events: Array<string> = []
      const note = (event: string) => Effect.sync(() => void events.push(event))
      const handler = ({ attempt, text }: ReceivedMessage) =>
        Effect.acquireRelease(note(`open ${text}`), () =>
          text === "0" && attempt === 1 ? Effect.die("the commit failed") : Effect.delay(note(`close ${text}`), 20),
        )
      yield* Consumer.make({ group: unique("group"), ordered: true }, Subscription.make(topic, handler))
      yield* send(topic, numbers(2), () => ({ orderKey: "k" }))
      expect(yield* until(events, 5)).toEqual(["open 0", "open 0", "close 0", "open 1", "close 1"])
    }),
  )

  const kinds = [{ ordered: true }, { delivery: "broadcast", from: "earliest" }, {}, { delivery: "pop" }] as const
  for (const kind of kinds.slice(0, target.hasPop ? 4 : 3)) {
    behaviour(`that edits its body changes neither the retry nor the dead letter: ${JSON.stringify(kind)}`, () =>
      Effect.gen(function* () {
        const [group, topic] = [unique("group"), yield* createTopic({ queues: 1, brokers: 1 })]
        const bodies: Array<string> = []
        const handler = ({ attempt, body }: ReceivedMessage) =>
          Effect.suspend((): Effect.Effect<void, unknown> => {
            bodies.push(Buffer.from(body).toString())
            body.fill(0)
            return attempt === 1 && !("delivery" in kind && kind.delivery === "pop")
              ? Consumer.retryAfter(0)
              : Consumer.deadLetter("enough")
          })
        yield* member({ ...kind, group, topic, handler })
        yield* send(topic, ["original"])
        expect(texts(yield* eventually(deadLettersOf(group), (all) => all.length > 0))).toEqual(["original"])
        expect(new Set(bodies)).toEqual(new Set(["original"]))
      }),
    )
  }

  for (const delivery of target.hasPop ? (["cluster", "pop"] as const) : (["cluster"] as const)) {
    // Every level of a test broker lasts a second, so this counts the levels.
    behaviour(`that asks for 5 hours waits three delay levels, and uses one attempt: ${delivery}`, () =>
      Effect.gen(function* () {
        const [group, topic] = [unique("group"), yield* createTopic({ queues: 1, brokers: 1 })]
        const handler = ({ attempt }: ReceivedMessage) => (attempt === 1 ? Consumer.retryAfter("5 hours") : Effect.void)
        const a = yield* member({ group, topic, delivery, handler })
        const [sent] = yield* send(topic, ["x"], () => ({ tag: "t", properties: { own: "kept" } }))
        const [again] = yield* until(a.handled, 1)
        expect(again).toMatchObject({ topic, attempt: 2, tag: "t", messageId: sent?.messageId, queueOffset: 2 })
        expect([again?.properties, again?.systemProperties["DELAY"], a.seen.length]).toEqual([{ own: "kept" }, "17", 2])
      }),
    )
  }
})
