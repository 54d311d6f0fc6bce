import * as Data from "effect/Data"
import * as Effect from "effect/Effect"
import type { ReceivedMessage, TypedMessage } from "../model/Message.ts"
import * as Topic from "../model/Topic.ts"

/** What became of a transaction's local work. The broker asks again after `"unknown"`, 15 times by default. */
export type Decision = "commit" | "rollback" | "unknown"

/** How a producer answers the broker when it asks about one topic's transactions. */
export interface Check<out R = never> {
  readonly topic: string
  readonly decide: (message: ReceivedMessage) => Effect.Effect<Decision, unknown, R>
}

/** Answers the check-backs for a topic, usually by looking in the database. A failure counts as `"unknown"`. */
export const check: {
  <A, R = never>(
    topic: Topic.Topic<A>,
    decide: (message: TypedMessage<A>) => Effect.Effect<Decision, unknown, R>,
  ): Check<R>
  <R = never>(topic: string, decide: (message: ReceivedMessage) => Effect.Effect<Decision, unknown, R>): Check<R>
} = <A, R>(
  topic: Topic.Topic<A> | string,
  decide: (message: TypedMessage<A>) => Effect.Effect<Decision, unknown, R>,
): Check<R> =>
  typeof topic === "string"
    ? { topic, decide: decide as Check<R>["decide"] }
    : { topic: topic.name, decide: (message) => Effect.flatMap(Topic.decode(topic, message), decide) }

/** The failure that `rollback` makes. `producer.transaction` takes it off again. */
export class Rollback<E> extends Data.TaggedError("Rollback")<{ readonly error: E }> {}

/**
 * Fails a local effect in the knowledge that it changed nothing, so that the message is dropped at once. Yield it, or
 * map an error to it. The transaction then fails with `error`.
 */
export const rollback = <E>(error: E): Rollback<E> => new Rollback({ error })

/** A local effect's errors as the transaction's caller sees them. */
export type Unwrapped<E> = E extends Rollback<infer Inner> ? Inner : E
