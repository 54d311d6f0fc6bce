import * as Data from "effect/Data"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { ReceivedMessage, TypedMessage } from "../model/Message.ts"
import * as Topic from "../model/Topic.ts"
import { finished } from "../runtime/userEffect.ts"

/** What became of a transaction's local work. The broker asks again after `"unknown"`. */
export type Decision = "commit" | "rollback" | "unknown"

/** How a producer answers the broker when it asks about one topic's transactions. */
export interface Check<out R = never> {
  readonly topic: string
  readonly decide: (message: ReceivedMessage) => Effect.Effect<Decision, unknown, R>
}

/** Answers the check-backs for a topic, usually by looking in the database. Each run has its own Scope, and a failure counts as `"unknown"`. */
export const check: {
  <A, R = never>(
    topic: Topic.Topic<A>,
    decide: (message: TypedMessage<A>) => Effect.Effect<Decision, unknown, R>,
  ): Check<Exclude<R, Scope.Scope>>
  <R = never>(
    topic: string,
    decide: (message: ReceivedMessage) => Effect.Effect<Decision, unknown, R>,
  ): Check<Exclude<R, Scope.Scope>>
} = <A, R>(
  topic: Topic.Topic<A> | string,
  decide: (message: TypedMessage<A>) => Effect.Effect<Decision, unknown, R>,
): Check<Exclude<R, Scope.Scope>> => ({
  topic: typeof topic === "string" ? topic : topic.name,
  decide: (message) =>
    Effect.scoped(
      Effect.flatMap(
        typeof topic === "string" ? Effect.succeed(message as TypedMessage<A>) : Topic.decode(topic, message),
        (decoded) => finished({ name: "check" }, decide(decoded)),
      ),
    ),
})

/** The failure that `rollback` makes. `producer.transaction` takes it off again. */
export class Rollback<E> extends Data.TaggedError("Rollback")<{ readonly error: E }> {}

/**
 * Fails a local effect in the knowledge that it changed nothing, so that the message is dropped at once. Yield it, or
 * map an error to it. The transaction then fails with `error`.
 */
export const rollback = <E>(error: E): Rollback<E> => new Rollback({ error })

/** A local effect's errors as the transaction's caller sees them. */
export type Unwrapped<E> = E extends Rollback<infer Inner> ? Inner : E
