import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import type * as Scope from "effect/Scope"
import { describe } from "../../model/errors.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import { finished, type Role } from "../../runtime/userEffect.ts"

/** A handler's request to see its message again after a delay. */
export class RetryLater extends Schema.TaggedError<RetryLater>()("RetryLater", { delay: Schema.Duration }) {
  override get message(): string {
    return `the handler asked for a retry after ${Duration.format(this.delay)}`
  }
}

/** A handler's request to see its message again after a delay, at the same attempt. */
export class Postponed extends Schema.TaggedError<Postponed>()("Postponed", { delay: Schema.Duration }) {
  override get message(): string {
    return `the handler postponed its message for ${Duration.format(this.delay)}`
  }
}

/** A handler's request to give up on its message. */
export class DeadLetter extends Schema.TaggedError<DeadLetter>()("DeadLetter", { reason: Schema.String }) {
  override get message(): string {
    return this.reason
  }
}

/** Ends a handler and has its message retried after this delay, rounded up to the broker's delay levels. */
export const retryAfter = (delay: Duration.Input): Effect.Effect<never, RetryLater> =>
  new RetryLater({ delay: Duration.fromInputUnsafe(delay) })

/** Like `retryAfter`, but it uses no attempt and is no failure. For throttling, and for "not yet". */
export const postpone = (delay: Duration.Input): Effect.Effect<never, Postponed> =>
  new Postponed({ delay: Duration.fromInputUnsafe(delay) })

/** Ends a handler and moves its message to the group's dead-letter topic, with no more tries. The reason is logged, and stored with it. */
export const deadLetter = (reason: string): Effect.Effect<never, DeadLetter> =>
  new DeadLetter({ reason: String(reason) })

/** A handler may also return one of the three as its value, as an async function must. */
export const handlerRole: Role = {
  name: "handler",
  isFailure: (value) => value instanceof RetryLater || value instanceof Postponed || value instanceof DeadLetter,
}

/** Runs what a handler returned, in a Scope of its own. Runner does the same for less, where there is no span around it. */
export const runHandler = (handling: Effect.Effect<unknown, unknown, Scope.Scope>): Effect.Effect<unknown, unknown> =>
  Effect.scoped(finished(handlerRole, handling))

/** What is to become of a message that failed. */
export interface Failure {
  /** Its handler gave up on it, or it has had all its attempts. */
  readonly deadLetter: boolean
  /** Undefined leaves the delay to the usual backoff. */
  readonly delayMillis: number | undefined
  /** No handler ran, or it postponed the message. That uses no attempt. */
  readonly isOnlyWaiting?: boolean
  /** It is for another member of the group. */
  readonly isPassedOn?: boolean
  /** To store with a dead letter. */
  readonly reason?: string | undefined
}

// Not the error's message, which may quote the body.
const reasonOf = (error: unknown): string | undefined => {
  if (error instanceof DeadLetter) return describe(error.reason).slice(0, 200).toWellFormed() || "DeadLetter"
  const name = Predicate.hasProperty(error, "_tag") ? error._tag : error instanceof Error ? error.name : undefined
  return typeof name === "string" && /^[\w$./@-]{1,100}$/.test(name) ? name : undefined
}

export const isPostponed = (cause: Cause.Cause<unknown>): boolean =>
  Cause.squash(cause) instanceof Postponed && !Cause.hasDies(cause)

export const failureOf = (cause: Cause.Cause<unknown>, lastAttempt: boolean): Failure => {
  const error = Cause.squash(cause)
  if (isPostponed(cause)) {
    return { deadLetter: false, delayMillis: Duration.toMillis((error as Postponed).delay), isOnlyWaiting: true }
  }
  const isOver = lastAttempt || error instanceof DeadLetter
  return {
    deadLetter: isOver,
    reason: isOver ? reasonOf(error) : undefined,
    delayMillis: error instanceof RetryLater ? Duration.toMillis(error.delay) : undefined,
  }
}

/** The bodies that a handler's error could quote. */
export const bodiesOf = (messages: ReadonlyArray<ReceivedMessage>): ReadonlyArray<string> =>
  messages.map(({ text }) => text)
