import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { type InvalidConfigError, InvalidMessageError } from "../model/errors.ts"
import type { Message, SendResult } from "../model/Message.ts"
import { choiceOption, integerOption, millisOption } from "../model/options.ts"
import type { Codec } from "../protocol/Compression.ts"
import { autoCreateKey } from "../protocol/names.ts"
import type { SendFailure } from "./errors.ts"
import * as SendPolicy from "./SendPolicy.ts"
import type * as Transaction from "./Transaction.ts"

/** Runs round a whole send, retries included. It may change the message or refuse it. A Oneway send has no result. */
export type SendInterceptor = <A extends SendResult | undefined>(
  message: Message,
  next: (message: Message) => Effect.Effect<A, SendFailure>,
  mode: SendPolicy.CommunicationMode,
) => Effect.Effect<A, SendFailure>

/** The options of `Producer.layer`. */
export interface ProducerOptions<Check extends Transaction.Check<unknown> = Transaction.Check> {
  readonly group: string
  /** For all the tries of one message, from the first. Default: 10 seconds. */
  readonly timeout?: Duration.Input | undefined
  /** For one try, while another broker is eligible. Default: 3 seconds. */
  readonly tryTimeout?: Duration.Input | undefined
  /** Default: `SendPolicy.schedule`. */
  readonly retry?: ((mode: SendPolicy.CommunicationMode) => SendPolicy.RetrySchedule) | undefined
  /** Default: `SendPolicy.retryCodes`. */
  readonly retryCodes?: ReadonlyArray<number> | undefined
  /** Whether sends that are already waiting share a request. Default: true. */
  readonly merge?: boolean | undefined
  /** What to do when a broker stores a message but cannot flush or replicate it in time. Default: `"fail"`. */
  readonly notDurable?: "fail" | "accept" | "tryAnotherBroker" | undefined
  /** `false` lets a broker answer before the flush or replication that it is set to do. Default: true. */
  readonly waitForStore?: boolean | undefined
  /** Default: `"zlib"`. */
  readonly compression?: Codec | "none" | undefined
  /** Bodies of this many bytes or more are compressed. Default: 4096. */
  readonly compressionThreshold?: number | undefined
  /** Whether a send may create its topic, where the broker allows that. Default: true. */
  readonly autoCreateTopics?: boolean | undefined
  /** The topic from which a created one takes its brokers and settings. Default: `"TBW102"`. */
  readonly autoCreateKey?: string | undefined
  /** The queues of a created topic, per broker. Default: 4. */
  readonly autoCreateQueues?: number | undefined
  /** How long the order keys of a broker that left the route fail, before all keys are hashed anew. Default: 5 minutes. */
  readonly orderKeyGrace?: Duration.Input | undefined
  /** The most async sends that may be unfinished. Default: 50,000. */
  readonly bufferMessages?: number | undefined
  /** The most bytes that they may hold. Default: 64 MiB. */
  readonly bufferBytes?: number | undefined
  /** The first is outermost. */
  readonly interceptors?: ReadonlyArray<SendInterceptor> | undefined
  /** One `Transaction.check` for each topic that this producer sends transactions to. */
  readonly transactions?: ReadonlyArray<Check> | undefined
  /** For a transaction's local effect, and for a check. Default: 30 seconds. */
  readonly transactionTimeout?: Duration.Input | undefined
}

/** Checked options, with durations in milliseconds. */
export interface ProducerSettings {
  readonly group: string
  readonly wireGroup: string
  readonly timeout: number
  readonly tryTimeout: number
  readonly retry: (mode: SendPolicy.CommunicationMode) => SendPolicy.RetrySchedule
  readonly retryCodes: ReadonlyArray<number>
  readonly merge: boolean
  readonly notDurable: NonNullable<ProducerOptions["notDurable"]>
  readonly waitForStore: boolean
  readonly compression: Codec | "none"
  readonly compressionThreshold: number
  readonly autoCreateKey: string | undefined
  readonly autoCreateQueues: number
  readonly orderKeyGrace: number
  readonly bufferMessages: number
  readonly bufferBytes: number
  readonly interceptors: ReadonlyArray<SendInterceptor>
  readonly transactionTimeout: number
}

/** The settings of the producer that is being made. */
export class Settings extends Context.Service<Settings, ProducerSettings>()("effect-rocketmq/producer/Settings") {}

/** The `timeout` of one call, which is refused like a field of its message. */
export const checkSendTimeout = (timeout: Duration.Input): Effect.Effect<number, InvalidMessageError> =>
  Effect.mapError(millisOption("timeout", timeout), ({ field, reason }) => new InvalidMessageError({ field, reason }))

export const checkOptions = Effect.fnUntraced(function* (
  options: ProducerOptions<Transaction.Check<unknown>>,
  wrap: (resource: string) => string,
): Effect.fn.Return<ProducerSettings, InvalidConfigError> {
  return {
    group: options.group,
    wireGroup: wrap(options.group),
    timeout: yield* millisOption("timeout", options.timeout ?? "10 seconds"),
    tryTimeout: yield* millisOption("tryTimeout", options.tryTimeout ?? "3 seconds"),
    retry: options.retry ?? SendPolicy.schedule,
    retryCodes: options.retryCodes ?? SendPolicy.retryCodes,
    merge: options.merge ?? true,
    notDurable: yield* choiceOption("notDurable", options.notDurable ?? "fail", ["fail", "accept", "tryAnotherBroker"]),
    waitForStore: options.waitForStore ?? true,
    compression: yield* choiceOption("compression", options.compression ?? "zlib", ["zlib", "lz4", "zstd", "none"]),
    compressionThreshold: yield* integerOption("compressionThreshold", options.compressionThreshold ?? 4096),
    autoCreateKey: options.autoCreateTopics === false ? undefined : (options.autoCreateKey ?? autoCreateKey),
    autoCreateQueues: yield* integerOption("autoCreateQueues", options.autoCreateQueues ?? 4, 1, 1024),
    orderKeyGrace: yield* millisOption("orderKeyGrace", options.orderKeyGrace ?? "5 minutes"),
    bufferMessages: yield* integerOption("bufferMessages", options.bufferMessages ?? 50_000),
    bufferBytes: yield* integerOption("bufferBytes", options.bufferBytes ?? 64 << 20),
    interceptors: options.interceptors ?? [],
    transactionTimeout: yield* millisOption("transactionTimeout", options.transactionTimeout ?? "30 seconds"),
  }
})
