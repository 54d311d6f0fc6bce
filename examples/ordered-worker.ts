/** Applies each account's entries in order. On SIGTERM it finishes what it has begun, commits, unlocks and exits. */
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
  { group: "ledger", ordered: true },
  Subscription.make(Entries, ({ value }) => apply(value)),
).pipe(Layer.provide(RocketMQ.layerConfig), Layer.launch, NodeRuntime.runMain)
