import { describe, expect } from "@effect/vitest"
import { Effect, Layer, LayerMap } from "effect"
import { Admin, Consumer, Namespace, Producer, Subscription } from "../../src/index.ts"
import { texts } from "../consumer/support.ts"
import { readAll } from "../producer/support.ts"
import { behaviour, client, createTopic, eventually, target, unique, until } from "../support/target.ts"

describe.concurrent("one Layer value", () => {
  behaviour("under two clients gives each its own producer, member and Admin", () =>
    Effect.gen(function* () {
      const tenants = [unique("a"), unique("b")]
      const handled: Array<string> = []
      const shared = [
        Admin.layer,
        Producer.layer({ group: "shop" }),
        Consumer.layer(
          { group: "billing" },
          Subscription.make("orders", ({ text }) =>
            Effect.map(Namespace, ({ wrap }) => handled.push(`${wrap("orders")} ${text}`)),
          ),
        ),
      ] as const
      const map = yield* LayerMap.make(
        (namespace: string) => Layer.provideMerge(Layer.mergeAll(...shared), client({ namespace })),
        {
          idleTimeToLive: "1 hour",
        },
      )
      for (const tenant of tenants) {
        yield* Effect.gen(function* () {
          if (target.isProxy) yield* createTopic({ name: `${tenant}%orders`, queues: 1 })
          else yield* (yield* Admin).createTopic("orders", { queues: 1 })
          yield* (yield* Producer).send({ topic: "orders", body: tenant })
        }).pipe(Effect.provide(map.get(tenant)))
      }
      for (const tenant of tenants) {
        expect(texts(yield* eventually(readAll(`${tenant}%orders`), (all) => all.length > 0))).toEqual([tenant])
      }
      expect(new Set(yield* until(handled, 2))).toEqual(new Set(tenants.map((tenant) => `${tenant}%orders ${tenant}`)))
    }),
  )

  behaviour("used twice under one client is one producer and one member", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 1 })
      const producer = Producer.layer({ group: unique("shop") })
      const consumer = Consumer.layer(
        { group: unique("billing") },
        Subscription.make(topic, () => Effect.void),
      )
      const both = () => Layer.merge(producer, consumer)
      const inner = Effect.provide(Producer, Layer.merge(both(), both()))
      const [first, second] = yield* Effect.provide(Effect.all([Producer, inner]), both())
      expect(first).toBe(second)
    }),
  )
})
