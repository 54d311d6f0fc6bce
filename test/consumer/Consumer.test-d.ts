import { Context, Effect, type Layer, LayerMap, Schema, Stream } from "effect"
import { expectTypeOf } from "vitest"
import {
  Codec,
  Consumer,
  Producer,
  Reader,
  RebalanceService,
  type RocketMQ,
  Subscription,
  Topic,
} from "../../src/index.ts"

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

// A handler that succeeds with unfinished work does not compile.
const work = Effect.log("work")
// @ts-expect-error It is never run.
Subscription.make("orders", () => Effect.succeed(work))
// @ts-expect-error Nothing waits for it.
Subscription.make("orders", () => Effect.sync(() => Promise.resolve()))
// @ts-expect-error Nothing waits for them.
Subscription.batch("orders", (all) => Effect.sync(() => all.map(async () => {})), { size: 2 })
// @ts-expect-error It must be the failure, not the value.
Subscription.make("orders", ({ text }) => Effect.tryPromise(async () => (text ? Consumer.deadLetter("bad") : 1)))
// @ts-expect-error It is not an Effect.
Subscription.make("orders", async () => {})
Subscription.make("orders", () => Effect.exit(work))
Subscription.make("orders", () => Effect.forkChild(work))
Subscription.make("orders", () => Effect.flip(Consumer.deadLetter("an ordinary error")))
Subscription.make("orders", ({ text }) => Effect.try(() => JSON.parse(text)))
Subscription.make("orders", ({ text }) => (text ? Effect.succeed(1) : text === "" ? work : Consumer.retryAfter(1)))
export const wrap = <E, R>(handler: () => Effect.Effect<void, E, R>) => Subscription.make("orders", handler)

const scoped = Subscription.make("orders", () => Effect.acquireRelease(Ledger, () => work))
expectTypeOf<Subscription.Services<typeof scoped>>().toEqualTypeOf<Ledger>()

// What a library may export. The type test compiles this with `declaration: true`.
export const rebalancer = RebalanceService.of({ assignments: () => Stream.empty })
export const transaction = Producer.use((producer) => Effect.succeed(producer.transaction))
export const members = LayerMap.make((group: string) =>
  Consumer.layer(
    { group },
    Subscription.make("t", () => Effect.void),
  ),
)

// @ts-expect-error: Codec.text needs a Schema that is encoded as a string.
Topic.make("t", Schema.Number, { codec: Codec.text })
Topic.make("t", Schema.NumberFromString, { codec: Codec.text })
// @ts-expect-error: onInvalid may not succeed with work that is not done.
Subscription.make("t", () => Effect.void, { onInvalid: () => Effect.succeed(Effect.void) })
expectTypeOf(Subscription.make("t", () => Effect.void, { onInvalid: () => Producer })).toEqualTypeOf<
  Subscription.Subscription<Producer>
>()
