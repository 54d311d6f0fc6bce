import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { InvalidConfigError, type InvalidMessageError, type InvalidNameError } from "../../model/errors.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import { integerOption } from "../../model/options.ts"
import * as Topic from "../../model/Topic.ts"
import { Namespace } from "../../naming/Namespace.ts"
import { Validators } from "../../naming/Validators.ts"
import { retryTopic } from "../../protocol/names.ts"
import * as Filter from "../filter.ts"

/** A topic, a filter and a handler that needs `R`. */
export interface Subscription<out R = never> {
  readonly topic: string
  readonly options: Filter.FilterOptions
  readonly batchSize: number
  readonly hasOrderKey: boolean
  readonly decode: ((message: ReceivedMessage) => Effect.Effect<ReceivedMessage, InvalidMessageError>) | undefined
  readonly handle: (messages: ReadonlyArray<ReceivedMessage>) => Effect.Effect<unknown, unknown, R | Scope.Scope>
}

/** A subscription that has been checked, in a consumer that has what its handler needs. */
export interface CheckedSubscription extends Subscription {
  readonly wireTopic: string
  readonly filter: Filter.Filter
}

export const describeSubscription = <A, R>(
  topic: Topic.Topic<A> | string,
  options: Filter.FilterOptions,
  batchSize: number,
  handle: Subscription<R>["handle"],
): Subscription<R> => {
  const common = { options, batchSize, handle }
  if (typeof topic === "string") return { ...common, topic, hasOrderKey: false, decode: undefined }
  const hasOrderKey = topic.options.orderKey !== undefined
  return { ...common, topic: topic.name, hasOrderKey, decode: (message) => Topic.decode(topic, message) }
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
    const wireTopic = wrap(subscription.topic)
    yield* validators.checkTopic(wireTopic)
    yield* integerOption("size", subscription.batchSize, 1, 1024)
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
