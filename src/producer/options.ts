import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import { type InvalidConfigError, InvalidMessageError } from "../model/errors.ts"
import type { Message, SendResult } from "../model/Message.ts"
import * as Opt from "../model/options.ts"
import type { Compression } from "../protocol/Compression.ts"
import { autoCreateKey } from "../protocol/names.ts"
import type { SendFailure } from "./errors.ts"
import * as SendPolicy from "./SendPolicy.ts"
import type * as Transaction from "./Transaction.ts"

/** Runs around a whole send, retries included. It may change the message or refuse it. A Oneway send has no result. */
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
  readonly compression?: Compression | "none" | undefined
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

const isCheck = (input: unknown): boolean =>
  Predicate.hasProperty(input, "decide") && Predicate.hasProperty(input, "topic")

const Options = Schema.Struct({
  group: Opt.text,
  timeout: Opt.orElse(Opt.timeout, 10_000),
  tryTimeout: Opt.orElse(Opt.timeout, 3000),
  retry: Opt.orElse(
    Opt.callback<typeof SendPolicy.schedule>("a function from the mode to a Schedule"),
    SendPolicy.schedule,
  ),
  retryCodes: Opt.orElse(Schema.Array(Opt.integer(-(2 ** 31), 2 ** 31 - 1)), SendPolicy.retryCodes),
  merge: Opt.orElse(Opt.boolean, true),
  notDurable: Opt.orElse(Opt.choice("fail", "accept", "tryAnotherBroker"), "fail"),
  waitForStore: Opt.orElse(Opt.boolean, true),
  compression: Opt.orElse(Opt.choice("zlib", "lz4", "zstd", "none"), "zlib"),
  compressionThreshold: Opt.orElse(Opt.integer(), 4096),
  autoCreateTopics: Opt.orElse(Opt.boolean, true),
  autoCreateKey: Opt.orElse(Opt.text, autoCreateKey),
  autoCreateQueues: Opt.orElse(Opt.integer(1, 1024), 4),
  orderKeyGrace: Opt.orElse(Opt.timeout, 300_000),
  bufferMessages: Opt.orElse(Opt.integer(), 50_000),
  bufferBytes: Opt.orElse(Opt.integer(), 64 << 20),
  interceptors: Opt.orElse(Schema.Array(Opt.callback<SendInterceptor>()), []),
  transactions: Opt.optional(Schema.Array(Opt.value("the result of Transaction.check", isCheck))),
  transactionTimeout: Opt.orElse(Opt.timeout, 30_000),
} satisfies Opt.FieldsOf<ProducerOptions>)

/** Checked options, with durations in milliseconds. */
export interface ProducerSettings extends Omit<typeof Options.Type, "autoCreateKey"> {
  readonly wireGroup: string
  /** Undefined if sends may not create topics. */
  readonly autoCreateKey: string | undefined
}

/** The settings of the producer that is being made. */
export class Settings extends Context.Service<Settings, ProducerSettings>()("effect-rocketmq/producer/Settings") {}

export const checkOptions = (
  given: unknown,
  wrap: (resource: string) => string,
): Effect.Effect<ProducerSettings, InvalidConfigError> =>
  Effect.map(Opt.check(Options, given), (options) => ({
    ...options,
    wireGroup: wrap(options.group),
    autoCreateKey: options.autoCreateTopics ? options.autoCreateKey : undefined,
  }))

const OwnOptions = Schema.Struct({ timeout: Opt.optional(Opt.timeout) })

/** The timeout in the options of one send. They are refused like the fields of its message. */
export const timeoutIn = (options: unknown): Effect.Effect<number | undefined, InvalidMessageError> =>
  Result.match(Opt.parse(OwnOptions, options), {
    onSuccess: ({ timeout }) => Effect.succeed(timeout),
    onFailure: ({ field, reason }) => new InvalidMessageError({ field, reason }),
  })
