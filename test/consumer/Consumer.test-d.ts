import { Context, Effect, type Layer, Schema, type Stream } from "effect"
import { expectTypeOf } from "vitest"
import { Consumer, Reader, type RocketMQ, Subscription, Topic } from "../../src/index.ts"

class Ledger extends Context.Service<Ledger, { readonly add: (cents: number) => void }>()("Ledger") {}
class Mailer extends Context.Service<Mailer, { readonly send: (text: string) => void }>()("Mailer") {}
const Orders = Topic.make("orders", Schema.Struct({ cents: Schema.Int }))

const layer = Consumer.layer(
  { group: "billing" },
  Subscription.make(Orders, ({ value }) => Effect.map(Ledger, (ledger) => ledger.add(value.cents))),
  Subscription.batch("mail", (all) => Effect.map(Mailer, (mailer) => all.map(({ text }) => mailer.send(text))), {
    size: 8,
  }),
)
expectTypeOf<Exclude<Layer.Services<typeof layer>, RocketMQ.Services>>().toEqualTypeOf<Ledger | Mailer>()
expectTypeOf<Layer.Error<typeof layer>["_tag"]>().toEqualTypeOf<
  "InvalidConfigError" | "InvalidNameError" | "DuplicateGroupError" | "AccessDeniedError" | "UnsupportedFeatureError"
>()

const plain = Consumer.layer(
  { group: "audit" },
  Subscription.make("orders", () => Effect.fail("any error will do")),
)
expectTypeOf<Exclude<Layer.Services<typeof plain>, RocketMQ.Services>>().toBeNever()

const consumed = Consumer.stream({ group: "audit", topic: Orders })
expectTypeOf<Stream.Success<typeof consumed>["message"]["value"]>().toEqualTypeOf<{ readonly cents: number }>()
const read = Reader.stream({ topic: "orders" })
expectTypeOf<Stream.Success<typeof read>>().not.toHaveProperty("value")
