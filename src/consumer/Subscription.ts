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

/** Runs a handler on each message. Success acknowledges it; a failure or defect has it retried, then dead-lettered. */
export function make<A, R = never>(
  topic: Topic<A>,
  handler: Handler<TypedMessage<A>, R>,
  options?: Options,
): Subscription<R>
export function make<R = never>(topic: string, handler: Handler<ReceivedMessage, R>, options?: Options): Subscription<R>
export function make<A, R>(
  topic: Topic<A> | string,
  handler: Handler<never, R>,
  options: Options = {},
): Subscription<R> {
  return describeSubscription(topic, options, 1, (messages) => handler(messages[0] as never))
}

/** Runs a handler on several messages at once, which succeed or fail together. */
export function batch<A, R = never>(
  topic: Topic<A>,
  handler: Handler<ReadonlyArray<TypedMessage<A>>, R>,
  options: BatchOptions,
): Subscription<R>
export function batch<R = never>(
  topic: string,
  handler: Handler<ReadonlyArray<ReceivedMessage>, R>,
  options: BatchOptions,
): Subscription<R>
export function batch<A, R>(
  topic: Topic<A> | string,
  handler: Handler<never, R>,
  options: BatchOptions,
): Subscription<R> {
  return describeSubscription(topic, options, options.size, (messages) => handler(messages as never))
}
