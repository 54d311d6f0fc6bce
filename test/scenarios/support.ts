import { it } from "@effect/vitest"
import { Effect, type Scope } from "effect"
import { Consumer, type ReceivedMessage, type RocketMQ, Subscription } from "../../src/index.ts"
import { FakeCluster, type FakeClusterService, TestRocketMQ } from "../../src/testing/index.ts"

export const topic = "orders"

/** A test under TestClock, on the fake posing as each version, with one queue of the topic on each broker. */
export const scenario = (
  name: string,
  options: TestRocketMQ.Options,
  body: (
    cluster: FakeClusterService,
  ) => Effect.gen.Return<void, unknown, RocketMQ.Services | FakeCluster | Scope.Scope>,
) => {
  for (const version of ["4.9.3", "5.5.1"] as const) {
    it.effect(`${name} (${version})`, () =>
      FakeCluster.use((cluster) => Effect.gen(() => body(cluster))).pipe(
        Effect.scoped,
        Effect.provide(TestRocketMQ.layer({ version, topics: { [topic]: { queues: 1 } }, ...options })),
      ),
    )
  }
}

/** Joins the group `billing`, and gives the list that it fills. */
export const collect = Effect.suspend(() => {
  const handled: Array<ReceivedMessage> = []
  const subscription = Subscription.make(topic, (message) => Effect.sync(() => handled.push(message)))
  return Effect.as(Consumer.make({ group: "billing" }, subscription), handled)
})

export const queueOn = (brokerName: string, queueId = 0) => ({ topic, brokerName, queueId })

export const texts = (messages: ReadonlyArray<ReceivedMessage>) => messages.map(({ text }) => text).toSorted()
