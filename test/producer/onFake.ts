/** Producer tests on a fake of two brokers, under TestClock. */
import { it } from "@effect/vitest"
import { Effect, Logger, type Scope } from "effect"
import { Producer, type ProducerOptions, type RocketMQ } from "effect-rocketmq"
import { FakeCluster, TestRocketMQ } from "effect-rocketmq/testing"

export const topic = "orders"
export const message = { topic, body: "x" }

export const test = <E>(
  name: string,
  body: () => Effect.Effect<unknown, E, RocketMQ.Services | FakeCluster | Scope.Scope>,
  options: TestRocketMQ.Options = {},
) =>
  it.effect(
    name,
    () =>
      Effect.scoped(body()).pipe(
        Effect.provide(TestRocketMQ.layer({ brokers: 2, topics: { [topic]: { queues: 2 } }, ...options })),
        Effect.provide(Logger.layer([])),
      ),
    180_000,
  )

export const open = (options: Omit<ProducerOptions, "group"> = {}) =>
  Effect.all([Producer.make({ group: "g", ...options }), FakeCluster])
export const together = { concurrency: "unbounded" } as const
export const texts = (cluster: FakeCluster["Service"]) =>
  Effect.map(cluster.messages(topic), (all) => all.map(({ text }) => text))
