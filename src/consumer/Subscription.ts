import type * as Effect from "effect/Effect"
import type { ReceivedMessage, TypedMessage } from "../model/Message.ts"
import type { Topic } from "../model/Topic.ts"
import type { FilterOptions } from "./Filter.ts"
import { describeSubscription, type Subscription } from "./Binding.ts"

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

type Handler<In, R> = (input: In) => Effect.Effect<unknown, unknown, R>

/** What a handler gets: with a `Topic`, the decoded `value` too. */
export type MessageOf<T> = T extends Topic<infer A> ? TypedMessage<A> : ReceivedMessage

/** A `Topic` of any value, or a topic's name. */
type Source = string | Pick<Topic<never>, "name" | "encode">

/** Runs a handler on each message. Success acknowledges it; a failure or defect has it retried, then dead-lettered. */
export const make = <T extends Source, R = never>(
  topic: T,
  handler: Handler<MessageOf<T>, R>,
  options: Options = {},
): Subscription<R> =>
  describeSubscription(topic as Topic<unknown> | string, options, 1, (messages) => handler(messages[0] as MessageOf<T>))

/** Runs a handler on several messages at once, which succeed or fail together. */
export const batch = <T extends Source, R = never>(
  topic: T,
  handler: Handler<ReadonlyArray<MessageOf<T>>, R>,
  options: BatchOptions,
): Subscription<R> =>
  describeSubscription(topic as Topic<unknown> | string, options, options.size, (messages) =>
    handler(messages as ReadonlyArray<MessageOf<T>>),
  )
