import * as Schema from "effect/Schema"
import type { NameServerError } from "../cluster/nameServers.ts"
import type { OffsetError } from "../cluster/offsets.ts"
import {
  type AccessDeniedError,
  CallError,
  NameServerUnavailableError,
  TopicNotFoundError,
  type UnsupportedFeatureError,
} from "../model/errors.ts"
import { quote } from "../model/text.ts"
import { AnyResult } from "./anyResult.ts"

/** A broker answered or was listed, but cannot do the work now. */
export class BrokerNotReadyError extends Schema.TaggedError<BrokerNotReadyError>()("BrokerNotReadyError", {
  reason: Schema.String,
}) {
  override get message(): string {
    return this.reason
  }
}

/** Why one server did not do its part. */
export type ServerError = OffsetError | BrokerNotReadyError

/** How an operation went on one server. */
export interface Outcome {
  /** A broker's name, or `NameServer`. */
  readonly server: string
  /** Undefined for a broker whose master is down. */
  readonly address: string | undefined
  /** Undefined when it did its part. */
  readonly error: ServerError | undefined
}

const Outcomes: Schema.Codec<ReadonlyArray<Outcome>, unknown> = Schema.Array(
  Schema.Struct({
    server: Schema.String,
    address: Schema.UndefinedOr(Schema.String),
    error: Schema.UndefinedOr(
      Schema.Union([CallError, NameServerUnavailableError, TopicNotFoundError, BrokerNotReadyError]),
    ),
  }),
)

/** An operation that spans servers failed on some or all of them. Running it again is safe. */
export class IncompleteError extends Schema.TaggedError<IncompleteError>()("IncompleteError", {
  operation: Schema.String,
  outcomes: Outcomes,
  /** The result, from the servers that did their part. */
  partial: AnyResult,
}) {
  override get message(): string {
    const failures = this.outcomes.flatMap(({ error, server }) => (error ? [`${server}: ${error.message}`] : []))
    return `Could not ${this.operation} on ${failures.length} of ${this.outcomes.length} servers. ${failures.join(" ")}`
  }
}

/** An `IncompleteError` whose `partial` is an `A`. */
export interface Incomplete<A> extends IncompleteError {
  readonly partial: A
}

/** What an operation that spans brokers can fail with. `AccessDeniedError` means that all of them refused. */
export type AdminError<A> = Incomplete<A> | AccessDeniedError | NameServerError | UnsupportedFeatureError

/** No broker knows this consumer group. */
export class GroupNotFoundError extends Schema.TaggedError<GroupNotFoundError>()("GroupNotFoundError", {
  group: Schema.String,
}) {
  override get message(): string {
    return `The consumer group ${this.group} does not exist on any running broker. Check the name and the namespace, or create it.`
  }
}

/** No stored message has this id. */
export class MessageNotFoundError extends Schema.TaggedError<MessageNotFoundError>()("MessageNotFoundError", {
  id: Schema.String,
  reason: Schema.String,
}) {
  override get message(): string {
    return `The id ${quote(this.id, 100)} was not found: ${this.reason}.`
  }
}

/** The operation would lose or strand messages, so nothing was changed. */
export class UnsafeOperationError extends Schema.TaggedError<UnsafeOperationError>()("UnsafeOperationError", {
  operation: Schema.String,
  reason: Schema.String,
}) {
  override get message(): string {
    return `Will not ${this.operation}: ${this.reason}.`
  }
}
