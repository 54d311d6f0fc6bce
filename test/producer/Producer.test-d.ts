import { Context, Effect, type Layer } from "effect"
import { Producer, type ProducerService, type RocketMQ, Transaction } from "effect-rocketmq"
import { expectTypeOf } from "vitest"

type Tags<T> = T extends Effect.Effect<unknown, infer E, unknown> ? (E extends { _tag: infer Tag } ? Tag : E) : never
type Of<K extends keyof ProducerService> = ProducerService[K] extends (...args: never) => infer T
  ? Tags<T>
  : Tags<ProducerService[K]>

type Refused = "InvalidNameError" | "InvalidMessageError" | "ClientClosedError"
type Route = "NameServerUnavailableError" | "TopicNotFoundError"
type Refusal = "AccessDeniedError" | "BrokerError"
type Remoting = "ConnectionError" | "RequestTimeoutError" | "ProtocolError"
type Oneway = Refused | Route | Refusal | "UnsupportedFeatureError" | "SendError"
type Send = Oneway | "NotDurableError"

expectTypeOf<Of<"send">>().toEqualTypeOf<Send>()
expectTypeOf<Of<"publish">>().toEqualTypeOf<Send>()
expectTypeOf<Of<"flush">>().toEqualTypeOf<Send>()
expectTypeOf<Of<"sendAsync">>().toEqualTypeOf<Refused>()
expectTypeOf<Of<"sendOneway">>().toEqualTypeOf<Oneway>()
expectTypeOf<Of<"sendBatch">>().toEqualTypeOf<Refused | "BatchSendError">()
expectTypeOf<Of<"request">>().toEqualTypeOf<Send | "ReplyTimeoutError">()
expectTypeOf<Of<"reply">>().toEqualTypeOf<Refused | Route | Refusal | Remoting | "UnsupportedFeatureError">()
expectTypeOf<Of<"recall">>().toEqualTypeOf<
  "InvalidMessageError" | "ClientClosedError" | "UnsupportedFeatureError" | Route | Refusal | Remoting
>()
expectTypeOf<Tags<ReturnType<typeof Producer.make>>>().toEqualTypeOf<
  "InvalidConfigError" | "InvalidNameError" | "DuplicateGroupError"
>()

declare const producer: ProducerService
declare const local: Effect.Effect<number, "lost" | Transaction.Rollback<"declined">>
const transaction = producer.transaction({ topic: "t", body: "x" }, local)
expectTypeOf<Effect.Success<typeof transaction>>().toEqualTypeOf<number>()
expectTypeOf<Tags<typeof transaction>>().toEqualTypeOf<
  Send | "lost" | "declined" | "InvalidConfigError" | "TransactionTimeoutError"
>()

class Orders extends Context.Service<Orders, { readonly orders: true }>()("Orders") {}
class Payments extends Context.Service<Payments, { readonly payments: true }>()("Payments") {}
const plain = Producer.layer({ group: "g" })
const checked = Producer.layer({
  group: "g",
  transactions: [
    Transaction.check("orders", () => Effect.as(Orders, "commit")),
    Transaction.check("payments", () => Effect.as(Payments, "rollback")),
  ],
})
expectTypeOf<Exclude<Layer.Services<typeof plain>, RocketMQ.Services>>().toEqualTypeOf<never>()
expectTypeOf<Exclude<Layer.Services<typeof checked>, RocketMQ.Services>>().toEqualTypeOf<Orders | Payments>()
