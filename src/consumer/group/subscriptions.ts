import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import * as References from "effect/References"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import * as Scope from "effect/Scope"
import type * as Tracer from "effect/Tracer"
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
import type { Settings } from "../options.ts"
import type { Counts } from "./counts.ts"

/** Takes a message that cannot be inflated or decoded. Its body is as far as it could be read. */
export type OnInvalid<Result> = (error: InvalidMessageError, message: ReceivedMessage) => Result

/** What `orderBy` returns. Messages with no key share one sequence in each queue. */
export type OrderKey = string | number | bigint | undefined

/** A topic, a filter and a handler that needs `R`. The consumer checks it when it starts. */
export interface Subscription<out R = never> {
  readonly topic: string
  readonly options: Filter.FilterOptions
  readonly batchSize: number
  /** How long a batch may wait to fill, in milliseconds. */
  readonly within?: number | undefined
  readonly concurrency?: number | undefined
  readonly orderBy?: ((message: ReceivedMessage) => string | undefined) | undefined
  readonly isBatch?: boolean
  readonly hasOrderKey: boolean
  readonly decode: ((message: ReceivedMessage) => Effect.Effect<ReceivedMessage, InvalidMessageError>) | undefined
  readonly handle: (messages: ReadonlyArray<ReceivedMessage>) => Effect.Effect<unknown, unknown, R | Scope.Scope>
  /** A stream's `handle` without a fiber that waits. It returns the function that takes the message back. */
  readonly handOut?: (
    message: ReceivedMessage,
    to: { readonly span: Tracer.AnySpan | undefined; settle(result: Exit.Exit<unknown, unknown>): void },
  ) => () => void
  readonly onInvalid?: OnInvalid<Effect.Effect<unknown, unknown, R | Scope.Scope>> | undefined
  /** What is wrong with the arguments that it was made from. */
  readonly fault?: InvalidConfigError | undefined
}

/** A subscription that has been checked, in a consumer that has what its handler needs. */
export interface CheckedSubscription extends Subscription {
  readonly wireTopic: string
  readonly filter: WireFilter
  /** What its handler runs with, and the log annotations in that if there are any. */
  readonly context: Context.Context<never>
  readonly annotations: Readonly<Record<string, unknown>> | undefined
  readonly counts: Counts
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
const concurrency = Opt.optional(Opt.integer(1, 100_000))
export const Single = Schema.Struct({
  ...fields,
  concurrency,
  orderBy: Opt.optional(Opt.callback<(message: ReceivedMessage) => OrderKey>()),
})
export const Batch = Schema.Struct({
  ...fields,
  concurrency,
  size: Opt.integer(1, 10_000),
  within: Opt.optional(Opt.interval),
})

export const describeSubscription = <R>(
  given: { readonly topic: unknown; readonly handler: unknown },
  options: Result.Result<Partial<typeof Single.Type & typeof Batch.Type>, InvalidConfigError>,
  handle: Subscription<R>["handle"],
): Subscription<R> => {
  const plain = { topic: "", options: {}, batchSize: 1, hasOrderKey: false, decode: undefined, handle }
  const checked = Result.all([Opt.parse(Arguments, given), options])
  if (Result.isFailure(checked)) return { ...plain, fault: checked.failure }
  const [{ topic }, { orderBy, size, sql, tags, ...rest }] = checked.success
  const common: Subscription<R> = {
    ...plain,
    ...rest,
    options: { sql, tags },
    batchSize: size ?? 1,
    isBatch: size !== undefined,
    ...(orderBy && {
      orderBy: (message) => orderBy(message)?.toString(),
      // If it throws, the message must fail, so that the mistake is seen.
      handle: (messages) => {
        messages.forEach((message) => orderBy(message))
        return handle(messages)
      },
    }),
  }
  if (typeof topic === "string") return { ...common, topic }
  return {
    ...common,
    topic: topic.name,
    hasOrderKey: topic.options.orderKey !== undefined,
    decode: (message) => withValue(topic, message),
    fault: topic.fault,
  }
}

export const refuse = (reason: string): InvalidConfigError => new InvalidConfigError({ field: "subscriptions", reason })

/** Checks a subscription for a consumer that has these already. Its handler will run with the caller's services. */
export const checkSubscription = Effect.fnUntraced(function* (
  subscription: Subscription,
  context: Context.Context<never>,
  member: {
    readonly settings: Settings
    readonly wireGroup: string
    readonly subscriptions: ReadonlyMap<string, unknown>
  },
  countsOf: (topic: string, wireTopic: string) => Counts,
): Effect.fn.Return<CheckedSubscription, InvalidConfigError | InvalidNameError, Namespace | Validators> {
  if (!Predicate.hasProperty(subscription as unknown, "handle")) {
    return yield* refuse("pass each result of Subscription.make as an argument of its own")
  }
  const { fault, isBatch, orderBy, topic } = subscription
  const isByKey = member.settings.ordered === "key"
  if (fault !== undefined) return yield* fault
  if (isByKey && isBatch) return yield* Opt.invalid("ordered", `"key" runs one message at a time; for batches use true`)
  if (!isByKey && orderBy) return yield* Opt.invalid("orderBy", `it needs a consumer with ordered: "key"`)
  if (member.settings.delivery === "lite") {
    if (member.subscriptions.size > 0) return yield* refuse("a lite group reads the one topic that it is bound to")
    const [field] = Object.entries(subscription.options).find(([, value]) => value !== undefined) ?? []
    if (field !== undefined) return yield* Opt.invalid(field, "brokers do not filter lite topics")
  }
  const wireTopic = (yield* Namespace).wrap(topic)
  yield* (yield* Validators).checkTopic(wireTopic)
  if (wireTopic === retryTopic(member.wireGroup)) return yield* refuse("a group reads its own retry topic already")
  if (member.subscriptions.has(wireTopic)) {
    return yield* refuse(`${topic} is there twice, and a group has one filter a topic; list both tags in one`)
  }
  const filter = yield* Filter.make(subscription.options)
  const annotations = Context.get(context, References.CurrentLogAnnotations)
  return {
    ...subscription,
    wireTopic,
    filter,
    // A run replaces these two, which costs less than adding them.
    context: context.pipe(
      Context.add(References.CurrentLogAnnotations, annotations),
      Context.add(Scope.Scope, yield* Scope.make()),
    ),
    annotations: Object.keys(annotations).length > 0 ? annotations : undefined,
    counts: countsOf(topic, wireTopic),
  }
})
