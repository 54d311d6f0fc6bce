import type * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { ReceivedMessage, TypedMessage } from "../model/Message.ts"
import * as Opt from "../model/options.ts"
import type { Topic } from "../model/Topic.ts"
import { asEffect, type Finished } from "../runtime/userEffect.ts"
import type { FilterOptions } from "./filter.ts"
import { Batch, describeSubscription, Single, type Subscription } from "./group/subscriptions.ts"
import { handlerRole } from "./handling/failure.ts"

export type { Subscription }

/** Which messages a subscription receives. */
export type Options = FilterOptions

/** The options of `Subscription.batch`. */
export interface BatchOptions extends Options {
  /** The most messages in one call. A batch holds what has arrived from one queue, and never waits to fill. */
  readonly size: number
}

/** What a subscription's handler needs. */
export type Services<S> = S extends Subscription<infer R> ? R : never

type Handling = Effect.Effect<unknown, unknown, unknown>

type Handler<In, Result extends Handling> = (input: In) => Result & NoInfer<Finished<Result>>

/** Each run of a handler has a Scope of its own. */
type Needs<Result extends Handling> = Exclude<Effect.Services<Result>, Scope.Scope>

/** What a handler gets: with a `Topic`, the decoded `value` too. */
export type MessageOf<T> = T extends Topic<infer A> ? TypedMessage<A> : ReceivedMessage

/** A `Topic` of any value, or a topic's name. */
type Source = string | Pick<Topic<never>, "name" | "encode">

const run = <Result extends Handling>(result: Result): Effect.Effect<unknown, unknown, Needs<Result> | Scope.Scope> =>
  asEffect(handlerRole, result as Effect.Effect<unknown, unknown, Needs<Result> | Scope.Scope>)

/** Runs a handler on each message. Success acknowledges it; a failure or defect has it retried, then dead-lettered. */
export const make = <T extends Source, Result extends Handling>(
  topic: T,
  handler: Handler<MessageOf<T>, Result>,
  options?: Options,
): Subscription<Needs<Result>> =>
  describeSubscription<Needs<Result>>({ topic, handler }, Opt.parse(Single, options), (messages) =>
    run<Result>(handler(messages[0] as MessageOf<T>)),
  )

/** Runs a handler on several messages at once, which succeed or fail together. */
export const batch = <T extends Source, Result extends Handling>(
  topic: T,
  handler: Handler<ReadonlyArray<MessageOf<T>>, Result>,
  options: BatchOptions,
): Subscription<Needs<Result>> =>
  describeSubscription<Needs<Result>>({ topic, handler }, Opt.parse(Batch, options), (messages) =>
    run<Result>(handler(messages as ReadonlyArray<MessageOf<T>>)),
  )
