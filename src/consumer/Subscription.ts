import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { ReceivedMessage, TypedMessage } from "../model/Message.ts"
import * as Opt from "../model/options.ts"
import type { Topic } from "../model/Topic.ts"
import { asEffect, type Finished, type Mistake } from "../runtime/userEffect.ts"
import type { FilterOptions } from "./filter.ts"
import {
  Batch,
  describeSubscription,
  type OnInvalid,
  type OrderKey,
  Single,
  type Subscription,
} from "./group/subscriptions.ts"
import { handlerRole } from "./handling/failure.ts"

export type { Finished, Mistake, OnInvalid, OrderKey, Subscription }

/** The options of any subscription. `Invalid` is what its `onInvalid` returns. */
export interface CommonOptions<Invalid extends Handling = Effect.Effect<unknown, unknown>> extends FilterOptions {
  /** How many of its handlers run at once, whatever the other subscriptions do. Default: the consumer's. */
  readonly concurrency?: number | undefined
  /** Stands in for the handler when a body cannot be inflated or decoded. Without it, that message fails. */
  readonly onInvalid?: OnInvalid<Invalid & NoInfer<Finished<Invalid>>> | undefined
}

/** The options of `Subscription.make`, whose handler gets an `M`. */
export interface Options<
  Invalid extends Handling = Effect.Effect<unknown, unknown>,
  M = ReceivedMessage,
> extends CommonOptions<Invalid> {
  /** With `ordered: "key"`, a message's key. Default: its `orderKey`. */
  readonly orderBy?: ((message: M) => OrderKey) | undefined
}

/** The options of `Subscription.batch`. */
export interface BatchOptions<
  Invalid extends Handling = Effect.Effect<unknown, unknown>,
> extends CommonOptions<Invalid> {
  /** The most messages in one call, up to 10,000. */
  readonly size: number
  /**
   * A batch gathers from all of the member's queues until it is full, or its first message has waited this long.
   * Default: it holds what has arrived from one queue, and never waits.
   */
  readonly within?: Duration.Input | undefined
}

/** What a subscription's handler needs. */
export type Services<S> = S extends Subscription<infer R> ? R : never

/** What a handler returns. */
export type Handling = Effect.Effect<unknown, unknown, unknown>

/** A function to an Effect that succeeds only when its work is done. */
export type Handler<In, Result extends Handling> = (input: In) => Result & NoInfer<Finished<Result>>

/** What a handler needs from its consumer. Each run has a Scope of its own. */
export type Needs<Result extends Handling> = Exclude<Effect.Services<Result>, Scope.Scope>

/** What a handler gets: with a `Topic`, the decoded `value` too. */
export type MessageOf<T> = T extends Topic<infer A> ? TypedMessage<A> : ReceivedMessage

/** A `Topic` of any value, or a topic's name. */
export type Source = string | Pick<Topic<never>, "name" | "encode">

const run = <Result extends Handling>(result: Result): Effect.Effect<unknown, unknown, Needs<Result> | Scope.Scope> =>
  asEffect(handlerRole, result as Effect.Effect<unknown, unknown, Needs<Result> | Scope.Scope>)

/**
 * Runs a handler on each message. Success acknowledges it; a failure or defect has it retried, then dead-lettered.
 *
 * @example
 * ```ts
 * import { Effect, Schema } from "effect"
 * import { Consumer, Subscription, Topic } from "effect-rocketmq"
 *
 * const Orders = Topic.make("orders", Schema.Struct({ cents: Schema.Int }))
 * export const paid = Subscription.make(Orders, ({ value }) => Effect.log("charging", value.cents), {
 *   tags: ["paid"],
 *   onInvalid: (error) => Consumer.deadLetter(error.reason),
 * })
 * ```
 */
export const make = <T extends Source, Result extends Handling, Invalid extends Handling = never>(
  topic: T,
  handler: Handler<MessageOf<T>, Result>,
  options?: Options<Invalid, MessageOf<NoInfer<T>>>,
): Subscription<Needs<Result> | Needs<Invalid>> =>
  describeSubscription<Needs<Result>>({ topic, handler }, Opt.parse(Single, options), (messages) =>
    run<Result>(handler(messages[0] as MessageOf<T>)),
  )

/** Runs a handler on several messages at once. They fail together, but only one that fails alone becomes a dead letter. */
export const batch = <T extends Source, Result extends Handling, Invalid extends Handling = never>(
  topic: T,
  handler: Handler<ReadonlyArray<MessageOf<T>>, Result>,
  options: BatchOptions<Invalid>,
): Subscription<Needs<Result> | Needs<Invalid>> =>
  describeSubscription<Needs<Result>>({ topic, handler }, Opt.parse(Batch, options), (messages) =>
    run<Result>(handler(messages as ReadonlyArray<MessageOf<T>>)),
  )
