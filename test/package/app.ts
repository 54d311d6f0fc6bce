/** What `.ci/package` compiles and runs in a project that has installed the package. */
import { Deferred, Effect, Schema } from "effect"
import { Consumer, Producer, RocketMQ, Subscription, Topic } from "effect-rocketmq"
import { FakeCluster } from "effect-rocketmq/testing"

const Notes = Topic.make("notes", Schema.Struct({ text: Schema.String }))

const roundTrip = Effect.gen(function* () {
  const handled = yield* Deferred.make<string>()
  yield* Consumer.make(
    { group: "g" },
    Subscription.make(Notes, ({ value }) => Deferred.succeed(handled, value.text)),
  )
  // This codec is WebAssembly, in a dependency.
  const producer = yield* Producer.make({ group: "p", compression: "zstd" })
  yield* producer.publish(Notes, { text: "x".repeat(10_000) })
  // @ts-expect-error: the package's types are not `any`.
  Topic.message(Notes, { text: 1 })
  return (yield* Deferred.await(handled)).length
})

const program = Effect.gen(function* () {
  const { nameServers } = yield* (yield* FakeCluster.make({ topics: { notes: {} } })).listen({ port: 0 })
  return yield* Effect.provide(Effect.scoped(roundTrip), RocketMQ.layer({ nameServers }))
})

console.log(`received ${await Effect.runPromise(Effect.scoped(program))}`)
