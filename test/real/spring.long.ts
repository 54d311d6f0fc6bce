import { expect, it } from "@effect/vitest"
import { Effect, Layer, Schema, Stream } from "effect"
import { inject } from "vitest"
import { Codec, Producer, Reader, RocketMQ, Topic } from "../../src/index.ts"
import { createTopic, eventually } from "../support/target.ts"
import { vectors } from "../vectors/load.ts"
import { isOrder, note, Order, order } from "../vectors/spring.ts"
import { startCluster } from "./support/index.ts"
import { springClasses } from "./support/Jars.ts"
import { makeHome, startJvm } from "./support/Jvm.ts"

const { version } = inject("target")
const first = <A>(topic: Topic.Topic<A>) =>
  Effect.timeout(Stream.runCollect(Stream.take(Reader.stream({ topic }), 1)), "1 minute")
const notes = (name: string) => Topic.make(name, Schema.String, { codec: Codec.text })

it.live("a Spring Boot program and this client exchange an order and a String", () =>
  Effect.gen(function* () {
    const { nameServer } = yield* Effect.acquireRelease(
      Effect.promise(() => startCluster({ version, brokers: 1 })),
      ({ stop }) => Effect.promise(stop),
    )
    const client = Layer.provideMerge(Producer.layer({ group: "shop" }), RocketMQ.layer({ nameServers: nameServer }))
    yield* Effect.gen(function* () {
      for (const name of ["orders", "notes", "orders-back", "notes-back"]) yield* createTopic({ name, queues: 1 })
      const main = ["shop.Shop", `--rocketmq.name-server=${nameServer}`, "--rocketmq.producer.group=spring"]
      const spring = yield* Effect.acquireRelease(
        Effect.promise(async () => startJvm(makeHome(version, "OFF"), await springClasses(), main, {})),
        ({ kill }) => Effect.promise(() => kill()),
      )
      yield* Effect.forkScoped(Effect.promise(async () => (await spring.ended) && console.log(spring.output())))
      const [[theirOrder], [theirNote]] = [yield* first(Topic.make("orders", Order)), yield* first(notes("notes"))]
      expect([isOrder(theirOrder!.value), theirNote!.value]).toEqual([true, note])

      yield* (yield* Producer).publish(Topic.make("orders-back", Order), order)
      yield* (yield* Producer).publish(notes("notes-back"), note)
      const verdicts = Effect.sync(() => spring.output().match(/^(order|note): .*/gm) ?? [spring.output()])
      expect((yield* eventually(verdicts, ({ length }) => length === 2, "60 seconds")).toSorted()).toEqual([
        "note: same",
        "order: same",
      ])
      expect([theirOrder!.text, theirNote!.text]).toEqual(vectors("spring").map(({ text }) => text))
    }).pipe(Effect.provide(client))
  }),
)
