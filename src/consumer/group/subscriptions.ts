import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import type * as Scope from "effect/Scope"
import { InvalidConfigError, type InvalidMessageError, type InvalidNameError } from "../../model/errors.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import * as Opt from "../../model/options.ts"
import type * as Topic from "../../model/Topic.ts"
import { Namespace } from "../../naming/Namespace.ts"
import { Validators } from "../../naming/Validators.ts"
import type { Filter as WireFilter } from "../../protocol/Filter.ts"
import { retryTopic } from "../../protocol/names.ts"
import { withValue } from "../../protocol/Received.ts"
import * as Filter from "../filter.ts"

/** Takes a message that cannot be inflated or decoded. Its body is as far as it could be read. */
export type OnInvalid<Result> = (error: InvalidMessageError, message: ReceivedMessage) => Result

/** A topic, a filter and a handler that needs `R`. The consumer checks it when it starts. */
export interface Subscription<out R = never> {
  readonly topic: string
  readonly options: Filter.FilterOptions
  readonly batchSize: number
  readonly hasOrderKey: boolean
  readonly decode: ((message: ReceivedMessage) => Effect.Effect<ReceivedMessage, InvalidMessageError>) | undefined
  readonly handle: (messages: ReadonlyArray<ReceivedMessage>) => Effect.Effect<unknown, unknown, R | Scope.Scope>
  readonly onInvalid?: OnInvalid<Effect.Effect<unknown, unknown, R | Scope.Scope>> | undefined
  /** What is wrong with the arguments that it was made from. */
  readonly fault?: InvalidConfigError | undefined
}

/** A subscription that has been checked, in a consumer that has what its handler needs. */
export interface CheckedSubscription extends Subscription {
  readonly wireTopic: string
  readonly filter: WireFilter
}

/** A topic's name, or a `Topic`. */
export const topicOption = Opt.either(
  "a topic's name, or the result of Topic.make",
  Opt.text,
  Opt.value<Topic.Topic<unknown>>("", (input) => Predicate.hasProperty(input, "decode")),
)

const Arguments = Schema.Struct({ topic: topicOption, handler: Opt.callback() })

/** The options of a subscription to one message at a time, and to batches. */
export const fields = { ...Filter.fields, onInvalid: Opt.optional(Opt.callback<OnInvalid<Effect.Effect<unknown>>>()) }
export const Single = Schema.Struct(fields)
export const Batch = Schema.Struct({ ...fields, size: Opt.integer(1, 1024) })

export const describeSubscription = <R>(
  given: { readonly topic: unknown; readonly handler: unknown },
  options: Result.Result<typeof Single.Type & { readonly size?: number }, InvalidConfigError>,
  handle: Subscription<R>["handle"],
): Subscription<R> => {
  const plain = { topic: "", options: {}, batchSize: 1, hasOrderKey: false, decode: undefined, handle }
  const checked = Result.all([Opt.parse(Arguments, given), options])
  if (Result.isFailure(checked)) return { ...plain, fault: checked.failure }
  const [{ topic }, { onInvalid, size = 1, ...filter }] = checked.success
  const common = { ...plain, options: filter, batchSize: size, onInvalid }
  if (typeof topic === "string") return { ...common, topic }
  return {
    ...common,
    topic: topic.name,
    hasOrderKey: topic.options.orderKey !== undefined,
    decode: (message) => withValue(topic, message),
    fault: topic.fault,
  }
}

/** Checks a consumer's subscriptions, and keys them by wire topic. */
export const checkSubscriptions = Effect.fnUntraced(function* (
  wireGroup: string,
  given: ReadonlyArray<Subscription>,
): Effect.fn.Return<
  ReadonlyMap<string, CheckedSubscription>,
  InvalidConfigError | InvalidNameError,
  Namespace | Validators
> {
  const { wrap } = yield* Namespace
  const validators = yield* Validators
  const refuse = (reason: string): InvalidConfigError => new InvalidConfigError({ field: "subscriptions", reason })
  const subscriptions = new Map<string, CheckedSubscription>()
  if (given.length === 0) return yield* refuse("give at least one")
  for (const subscription of given) {
    if (!Predicate.hasProperty(subscription as unknown, "handle")) {
      return yield* refuse("pass each result of Subscription.make as an argument of its own")
    }
    if (subscription.fault !== undefined) return yield* subscription.fault
    const wireTopic = wrap(subscription.topic)
    yield* validators.checkTopic(wireTopic)
    if (wireTopic === retryTopic(wireGroup)) return yield* refuse("a group reads its own retry topic already")
    if (subscriptions.has(wireTopic)) {
      return yield* refuse(
        `${subscription.topic} is there twice, and a group has one filter a topic; list both tags in one`,
      )
    }
    subscriptions.set(wireTopic, { ...subscription, wireTopic, filter: yield* Filter.make(subscription.options) })
  }
  return subscriptions
})
