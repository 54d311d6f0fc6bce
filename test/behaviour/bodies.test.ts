import { describe, expect } from "@effect/vitest"
import { Effect, Exit, FiberMap, Latch, Layer, LayerMap, Schema, Stream } from "effect"
import { inspect } from "node:util"
import { Consumer, Producer, Reader, type ReceivedMessage, Subscription, Topic } from "../../src/index.ts"
import { captureLogs, send, texts } from "../consumer/support.ts"
import { behaviour, createTopic, eventually, unique, until } from "../support/target.ts"

const Order = Schema.Struct({ id: Schema.BigInt })
const oneQueue = { queues: 1, brokers: 1 }

describe.concurrent("bodies", () => {
  for (const options of [{}, { ordered: true }]) {
    for (const size of [undefined, 10]) {
      behaviour(`onInvalid settles what cannot be decoded: ${JSON.stringify({ ...options, size })}`, () =>
        Effect.gen(function* () {
          const [group, Orders] = [unique("group"), Topic.make(yield* createTopic(oneQueue), Order)]
          yield* send(
            Orders.name,
            [`{"id":1874512345678901249}`, "skip", "dead", "again", `{"id":1874512345678901250}`],
            () => ({ orderKey: "k" }),
          )
          const seen: Array<string> = []
          const handle = ({ value }: { value: typeof Order.Type }) => Effect.sync(() => seen.push(String(value.id)))
          const onInvalid = ({ _tag }: { _tag: string }, { attempt, text }: ReceivedMessage) =>
            Effect.suspend((): Effect.Effect<void, unknown> => {
              seen.push(`${_tag} ${text} ${attempt}`)
              if (text === "dead") return Consumer.deadLetter("not ours")
              return text === "again" && attempt === 1 ? Consumer.retryAfter(0) : Effect.void
            })
          const subscription = size
            ? Subscription.batch(Orders, (all) => Effect.forEach(all, handle), { size, onInvalid })
            : Subscription.make(Orders, handle, { onInvalid })
          yield* Consumer.make({ group, ...options }, subscription)
          const invalid = ["skip 1", "dead 1", "again 1", "again 2"].map((end) => `InvalidMessageError ${end}`)
          const inOrder = ["1874512345678901249", ...invalid, "1874512345678901250"]
          yield* until(seen, 6)
          expect(options.ordered ? seen : seen.toSorted()).toEqual(options.ordered ? inOrder : inOrder.toSorted())
          const dead = Stream.runCollect(Reader.stream({ topic: Consumer.deadLetterTopic(group), until: "end" }))
          expect(
            texts(
              yield* eventually(
                Effect.orElseSucceed(dead, () => []),
                (all) => all.length > 0,
              ),
            ),
          ).toEqual(["dead"])
        }),
      )
    }
  }

  behaviour("a message keeps every field when it is spread or logged, and decoding changes nothing", () =>
    Effect.gen(function* () {
      const Orders = Topic.make(yield* createTopic(oneQueue), Order)
      const [sent] = yield* send(Orders.name, [`{"id":7}`])
      const [message] = yield* Stream.runCollect(Stream.take(Reader.stream({ topic: Orders.name }), 1))
      const whole = { text: `{"id":7}`, offsetMessageId: sent!.offsetMessageId }
      const typed = yield* Topic.decode(Orders, message!)
      for (const copy of [{ ...message }, JSON.parse(JSON.stringify(message)), { ...typed }])
        expect(copy).toMatchObject(whole)
      expect(inspect(message)).toContain(`text: '{"id":7}'`)
      expect([typed.value, "value" in message!]).toEqual([{ id: 7n }, false])
    }),
  )

  behaviour("a tag filter that is SQL, a pattern or a list is refused, or warned of in an array", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic(oneQueue)
      const start = (tags: string | Array<string>) =>
        Consumer.make(
          { group: unique("group") },
          Subscription.make(topic, () => Effect.void, { tags }),
        )
      for (const tags of [
        "order.*",
        "a || order.#",
        "region = 'eu'",
        "a IS NOT NULL",
        "paid,shipped",
        "paid|shipped",
      ]) {
        expect(yield* Effect.flip(start(tags))).toMatchObject({ _tag: "InvalidConfigError", field: "tags" })
      }
      const logs = captureLogs()
      yield* Effect.provide(
        Effect.all([start(["order.*"]), start("order.paid || 已支付 || a b || x-1:y/z")]),
        logs.layer,
      )
      expect(logs.lines).toEqual([expect.stringContaining("looks like a pattern")])
    }),
  )

  behaviour("a consumer or producer that replaces one of its group waits for it to close", () =>
    Effect.gen(function* () {
      const [topic, group, release] = [yield* createTopic(oneQueue), unique("group"), Latch.makeUnsafe()]
      const seen: Array<string> = []
      const version = (name: string) =>
        Layer.merge(
          Producer.layer({ group }),
          Consumer.layer(
            { group },
            Subscription.make(topic, ({ text }) =>
              Effect.andThen(
                Effect.sync(() => seen.push(name + text)),
                release.await,
              ),
            ),
          ),
        )
      const running = yield* FiberMap.make<string>()
      yield* FiberMap.run(running, group, Layer.launch(version("old")))
      yield* send(topic, ["1"])
      yield* until(seen, 1)
      const next = yield* FiberMap.run(running, group, Layer.launch(version("new")))
      yield* Effect.delay(release.open, 200)
      yield* send(topic, ["2"])
      expect([yield* until(seen, 2), next.pollUnsafe()]).toEqual([["old1", "new2"], undefined])
      expect(Exit.isFailure(yield* Effect.exit(Producer.make({ group })))).toBe(true)
    }),
  )

  behaviour("consumers can be the values of a LayerMap", () =>
    Effect.gen(function* () {
      const [topic, seen] = [yield* createTopic(oneQueue), [] as Array<string>]
      const members = yield* LayerMap.make((group: string) =>
        Consumer.layer(
          { group },
          Subscription.make(topic, ({ text }) => Effect.sync(() => seen.push(text))),
        ),
      )
      yield* send(topic, ["x"])
      yield* Effect.provide(Effect.andThen(Consumer.Running, until(seen, 1)), members.get(unique("group")))
      expect(seen).toEqual(["x"])
    }),
  )
})
