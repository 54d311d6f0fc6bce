import * as Schema from "effect/Schema"
import {
  BrokerNotReadyError,
  GroupNotFoundError,
  IncompleteError,
  MessageNotFoundError,
  UnsafeOperationError,
} from "./admin/errors.ts"
import { CallError, DuplicateGroupError, InvalidConfigError } from "./model/errors.ts"
import { BatchSendError, ReplyTimeoutError, SendFailure, TransactionTimeoutError } from "./producer/errors.ts"

/** The Schema of every error of this library. */
export const RocketMQError = Schema.Union([
  SendFailure,
  CallError,
  InvalidConfigError,
  DuplicateGroupError,
  BatchSendError,
  ReplyTimeoutError,
  TransactionTimeoutError,
  BrokerNotReadyError,
  GroupNotFoundError,
  IncompleteError,
  MessageNotFoundError,
  UnsafeOperationError,
])

/** Any error of this library. */
export type RocketMQError = typeof RocketMQError.Type

/** Whether something that was caught is an error of this library. For one kind, use `Schema.is(SendError)`. */
export const isRocketMQError: (value: unknown) => value is RocketMQError = Schema.is(RocketMQError)
