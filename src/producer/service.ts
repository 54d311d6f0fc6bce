import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type * as Sink from "effect/Sink"
import type { NotDurableError } from "../model/errors.ts"
import type { Message, SendResult } from "../model/Message.ts"
import type * as Topic from "../model/Topic.ts"
import type { BatchSendError, RefusedError, SendFailure } from "./errors.ts"
import type { RecallMessage } from "./recall.ts"
import type { SendAnswer, SendRequest } from "./requestReply.ts"
import type { PendingSend } from "./send/asyncBuffer.ts"
import type { RunTransaction } from "./transaction/runTransaction.ts"

/** What one send may set for itself. */
export interface SendOptions {
  /** For all of its tries, from the first. Default: the producer's. */
  readonly timeout?: Duration.Input | undefined
}

/** What a producer can do. */
export interface ProducerService {
  /** Ends when a broker has stored the message. */
  readonly send: (message: Message, options?: SendOptions) => Effect.Effect<SendResult, SendFailure>
  /** Sends a value of a Topic: `send(Topic.message(topic, value, fields))`. */
  readonly publish: <A>(
    topic: Topic.Topic<A>,
    value: NoInfer<A>,
    fields?: Topic.Fields,
    options?: SendOptions,
  ) => Effect.Effect<SendResult, SendFailure>
  /** Waits only for room in a bounded buffer. A failure that nobody awaits is logged, and fails `flush`. */
  readonly sendAsync: (message: Message, options?: SendOptions) => Effect.Effect<PendingSend, RefusedError>
  /** Ends when the message is written, and so can lose it. One with an order waits for the broker. */
  readonly sendOneway: (
    message: Message,
    options?: SendOptions,
  ) => Effect.Effect<void, Exclude<SendFailure, NotDurableError>>
  /** Sends any number of messages, of any topics. One that is invalid refuses them all, before any I/O. */
  readonly sendBatch: (
    messages: ReadonlyArray<Message>,
    options?: SendOptions,
  ) => Effect.Effect<ReadonlyArray<SendResult>, RefusedError | BatchSendError>
  /** Waits for the async sends accepted so far. Its Cause has a reason for each failure that nobody has seen. */
  readonly flush: Effect.Effect<void, SendFailure>
  /** For `Stream.run`: sends asynchronously, stops at the first failure, and ends when all are stored. */
  readonly sink: Sink.Sink<void, Message, never, SendFailure>
  readonly transaction: RunTransaction
  readonly request: SendRequest
  readonly reply: SendAnswer
  readonly recall: RecallMessage
}
