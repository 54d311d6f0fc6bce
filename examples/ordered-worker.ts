/** Applies each account's entries in order, and many accounts at once. On SIGTERM it finishes, commits and unlocks. */
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { Effect, Layer, Schema } from "effect"
import { Consumer, RocketMQ, Subscription, Topic } from "effect-rocketmq"

const Entry = Schema.Struct({ account: Schema.String, cents: Schema.Int })
const Entries = Topic.make("entries", Entry, { orderKey: (entry) => entry.account })

const apply = Effect.fnUntraced(function* ({ account, cents }: typeof Entry.Type) {
  yield* Effect.log(`applying ${cents} to ${account}`)
  yield* Effect.sleep("200 millis")
  yield* Effect.log(`applied ${cents} to ${account}`)
})

Consumer.layer(
  { group: "ledger", ordered: "key", concurrency: 256 },
  Subscription.make(Entries, ({ value }) => apply(value)),
).pipe(Layer.provide(RocketMQ.layerConfig), Layer.launch, NodeRuntime.runMain)
