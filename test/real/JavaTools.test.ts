/** Namespaces and the message trace, as RocketMQ's own client and tool see them. */
import { expect } from "@effect/vitest"
import { Effect, Layer, Stream } from "effect"
import { inject } from "vitest"
import { Consumer, Producer, Reader, Subscription } from "../../src/index.ts"
import { behaviour, client, createTopic, eventually, unique } from "../support/target.ts"
import { fencesOf } from "../project/docBlocks.ts"
import { mqadmin, startJavaPeer } from "./support/index.ts"

behaviour("Java and we exchange messages and retries in one namespace, and a second namespace sees none", () =>
  Effect.gen(function* () {
    const [shared, other, topic] = [unique("ns"), unique("ns"), "orders"]
    for (const namespace of [shared, other]) yield* createTopic({ name: `${namespace}%${topic}`, queues: 1 })
    const java = yield* Effect.acquireRelease(
      Effect.promise(() => startJavaPeer({ ...inject("target"), namespace: shared })),
      ({ stop }) => Effect.promise(stop),
    )
    const member = Effect.fnUntraced(function* (namespace: string) {
      const seen: Array<string> = []
      const failOnce = Subscription.make(topic, (message) => {
        seen.push(`${message.topic} ${message.text} ${message.attempt}`)
        return message.attempt === 1 ? Effect.fail("once") : Effect.void
      })
      const services = Layer.merge(Consumer.layer({ group: "ours" }, failOnce), Producer.layer({ group: "p" }))
      const context = yield* Layer.build(Layer.provide(Layer.fresh(services), client({ namespace })))
      const producer = yield* Effect.provide(Producer, context)
      const after = (count: number) =>
        eventually(
          Effect.sync(() => seen.toSorted()),
          ({ length }) => length >= count,
        )
      return { after, send: (body: string) => producer.send({ topic, body }) }
    })
    const [inside, outside] = [yield* member(shared), yield* member(other)]
    yield* inside.send("from-us")
    yield* Effect.promise(() => java.send({ topic, body: "from-java" }))
    const theirs = yield* Effect.promise(() => java.consume({ group: "theirs", topic, failFirst: 1 }))

    const expected = ["orders from-java 1", "orders from-java 2", "orders from-us 1", "orders from-us 2"]
    expect(yield* inside.after(4)).toEqual(expected)
    const deliveries = yield* Effect.promise(() => theirs.waitFor(4))
    expect(deliveries.map((seen) => `${seen.topic} ${seen.text} ${seen.reconsumeTimes + 1}`).toSorted()).toEqual(
      expected,
    )
    yield* outside.send("own")
    expect(yield* outside.after(2)).toEqual(["orders own 1", "orders own 2"])
  }),
)

behaviour("mqadmin's queryMsgTraceById shows our send and our consume", () =>
  Effect.gen(function* () {
    const [topic, sender, group] = [yield* createTopic({ queues: 1 }), unique("p"), unique("g")]
    const from = new Date(Date.now() - 1000)
    const { messageId } = yield* Effect.gen(function* () {
      yield* Consumer.make(
        { group },
        Subscription.make(topic, () => Effect.void),
      )
      const result = yield* (yield* Producer.make({ group: sender })).send({ topic, body: "x", keys: ["k"], tag: "a" })
      yield* Reader.stream({ topic: "RMQ_SYS_TRACE_TOPIC", from }).pipe(
        Stream.filter(({ keys, text }) => keys.includes(result.messageId) && text.includes("SubAfter")),
        Stream.runHead,
      )
      return result
    }).pipe(Effect.scoped, Effect.provide(client({ messageTrace: true })))
    const documented = fencesOf("docs/observability.md").find(({ code }) => code.startsWith("mqadmin "))!.code
    const [, ...args] = documented
      .replace(/ -n \S+/, "")
      .replace("MESSAGE_ID", messageId)
      .trim()
      .split(" ")
    const output = yield* Effect.promise(() => mqadmin(inject("target"), ...args))
    expect(output).toMatch(new RegExp(`^Pub +${sender} .*success`, "m"))
    expect(output).toMatch(new RegExp(`^Sub +${group} .*success`, "m"))
  }),
)
