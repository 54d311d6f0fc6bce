/** What `.ci/package` compiles, bundles and runs in a project that has installed the package. */
import { Effect, Queue, Schema } from "effect"
import { Consumer, Producer, RocketMQ, Subscription, Topic } from "effect-rocketmq"
import { Inbox } from "effect-rocketmq/sql"
import { FakeCluster } from "effect-rocketmq/testing"

const Notes = Topic.make("notes", Schema.Struct({ text: Schema.String }))

const roundTrips = Effect.gen(function* () {
  const handled = yield* Queue.bounded<string>(1)
  yield* Consumer.make(
    { group: "g" },
    Subscription.make(Notes, ({ value }) => Queue.offer(handled, value.text)),
  )
  // LZ4 and zstd are WebAssembly, which a bundle must carry along.
  return yield* Effect.forEach(["zlib", "lz4", "zstd"] as const, (compression) =>
    Effect.gen(function* () {
      const producer = yield* Producer.make({ group: compression, compression })
      const text = compression.repeat(10_000)
      yield* producer.publish(Notes, { text })
      return (yield* Queue.take(handled)) === text ? compression : "damage"
    }),
  )
})

// @ts-expect-error: the package's types are not `any`.
export const wrongValue = () => Topic.message(Notes, { text: 1 })
// @ts-expect-error: nor are those of this entry point, which loads with no driver installed.
export const wrongOption = () => Inbox.layer({ table: 1 })

const program = Effect.gen(function* () {
  const { nameServers } = yield* (yield* FakeCluster.make({ topics: { notes: {} } })).listen({ port: 0 })
  return yield* Effect.provide(Effect.scoped(roundTrips), RocketMQ.layer({ nameServers }))
})

// No top-level await, which CommonJS lacks.
void Effect.runPromise(Effect.scoped(program)).then((codecs) => console.log(`received ${codecs.join(" ")}`))
