import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import {
  AccessDeniedError,
  BrokerError,
  ClientClosedError,
  InvalidMessageError,
  InvalidNameError,
  NameServerUnavailableError,
  NotDurableError,
  SendError,
  SendResultSchema,
  TopicNotFoundError,
  UnsupportedFeatureError,
} from "../model/errors.ts"

/** Why a message may not be accepted at all. */
export type RefusedError = InvalidNameError | InvalidMessageError | ClientClosedError

/** What a send can fail with. Only after `NotDurableError`, or a `SendError` that says so, can the message be stored. */
export type SendFailure =
  | RefusedError
  | NameServerUnavailableError
  | TopicNotFoundError
  | AccessDeniedError
  | BrokerError
  | UnsupportedFeatureError
  | NotDurableError
  | SendError

/** The Schema of a `SendFailure`, for the errors of an Rpc or HttpApi. */
export const SendFailure: Schema.Codec<SendFailure, unknown> = Schema.Union([
  InvalidNameError,
  InvalidMessageError,
  ClientClosedError,
  NameServerUnavailableError,
  TopicNotFoundError,
  AccessDeniedError,
  BrokerError,
  UnsupportedFeatureError,
  NotDurableError,
  SendError,
])

/** Some messages of a `sendBatch` failed. */
export class BatchSendError extends Schema.TaggedError<BatchSendError>()("BatchSendError", {
  /** The outcome of each message, in input order. */
  results: Schema.Array(Schema.Result(SendResultSchema, SendFailure)),
}) {
  override get message(): string {
    const failures = this.results.filter(Result.isFailure)
    return `${failures.length} of ${this.results.length} messages failed; see results for which. The first: ${failures[0]?.failure.message}`
  }
}

/** No reply to a request came in time. The request may still be handled. */
export class ReplyTimeoutError extends Schema.TaggedError<ReplyTimeoutError>()("ReplyTimeoutError", {
  topic: Schema.String,
  timeoutMillis: Schema.Finite,
}) {
  override get message(): string {
    return `No reply to a request on ${this.topic} came within ${this.timeoutMillis} ms. Check that a consumer of it is running and calls reply.`
  }
}

/** A transaction's local effect ran out of time and was interrupted. */
export class TransactionTimeoutError extends Schema.TaggedError<TransactionTimeoutError>()("TransactionTimeoutError", {
  messageId: Schema.String,
  timeoutMillis: Schema.Finite,
}) {
  override get message(): string {
    return `The local effect of transaction ${this.messageId} did not end within ${this.timeoutMillis} ms, so the broker's check-back will decide. Raise transactionTimeout if it needs longer.`
  }
}

/** Whether no broker has the message, so that sending it again makes no duplicate. For a batch, that must hold for all. */
export const isSafeToResend = (
  error: SendFailure | BatchSendError | ReplyTimeoutError | TransactionTimeoutError,
): boolean => {
  if (error._tag === "BatchSendError") {
    return error.results.every((result) => Result.isFailure(result) && isSafeToResend(result.failure))
  }
  if (error._tag === "SendError") return !error.mayBeStored
  return !["NotDurableError", "ReplyTimeoutError", "TransactionTimeoutError"].includes(error._tag)
}
