import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import { InvalidConfigError } from "../model/errors.ts"
import * as Opt from "../model/options.ts"
import { delayLevelMillis } from "../protocol/delayLevels.ts"

/** The releases that the fake can pose as. */
export type Version = "4.9.3" | "5.5.1"

/** How a topic is laid out. */
export interface TopicOptions {
  /** On each broker. Default: 4. */
  readonly queues?: number | undefined
  /** The brokers that have it. Default: all. */
  readonly brokers?: ReadonlyArray<string> | undefined
  /** The only type of message that a proxy lets in, or MIXED for all. Default: NORMAL. */
  readonly messageType?: "NORMAL" | "FIFO" | "DELAY" | "TRANSACTION" | "MIXED" | undefined
}

/** The options of `FakeCluster.layer`. */
export interface FakeClusterOptions {
  /** Default: "5.5.1". */
  readonly version?: Version | undefined
  /** How many masters: `broker-a`, `broker-b` and so on, in `DefaultCluster`. Default: 1. */
  readonly brokers?: number | undefined
  /** Gives each master a slave that serves reads, named like `broker-a-slave`. Default: false. */
  readonly slaves?: boolean | undefined
  /** A broker's `slaveReadEnable`. Without it a 5.5.1 slave refuses pulls. Default: true, with a warning where that counts. */
  readonly slaveReads?: boolean | undefined
  /** Puts a proxy in front, as hosted services do, and gives clients its address. It needs "5.5.1". Default: false. */
  readonly proxy?: boolean | undefined
  /** How many NameServers: `nameserver-a`, `nameserver-b` and so on. Default: 1. */
  readonly nameServers?: number | undefined
  /** The topics that exist from the start. */
  readonly topics?: Readonly<Record<string, TopicOptions>> | undefined
  /** The namespace of the topics and groups that a test names without one. */
  readonly namespace?: string | undefined
  /** Whether the first send to a topic creates it. Default: true. */
  readonly autoCreateTopics?: boolean | undefined
  /** Whether the first use of a consumer group creates it. Default: true. */
  readonly autoCreateGroups?: boolean | undefined
  /** Whether SQL92 filters are allowed, as with a broker's `enablePropertyFilter`. Default: true, with a warning at the first. */
  readonly sqlFilters?: boolean | undefined
  /** Whether 5.5.1 serves lite topics, as with `enableLmq` and `enableMultiDispatch`. Default: true. */
  readonly liteTopics?: boolean | undefined
  /** The delay of each level, for delayed messages and retries. Default: RocketMQ's 18, from 1 second to 2 hours. */
  readonly delayLevels?: ReadonlyArray<Duration.Input> | undefined
  /** The age from which an open transaction is checked. Default: 6 seconds. */
  readonly transactionTimeout?: Duration.Input | undefined
  /** Default: 30 seconds, or 60 on 4.9.3. */
  readonly transactionCheckInterval?: Duration.Input | undefined
  /** Stores sends that arrive together in a random order, as a real broker's threads may. Default: false. */
  readonly reorderSends?: boolean | undefined
  /** How much of the end of its log a broker treats as in memory; older reads are small, and go to slaves. Default: all. */
  readonly pageCacheBytes?: number | undefined
  /** The memory for messages, shared equally by the masters. Past it the oldest are dropped. Default: 256 MiB. */
  readonly maxBytes?: number | undefined
}

export const TopicLayout = Schema.Struct({
  queues: Opt.orElse(Opt.integer(1, 1024), 4),
  brokers: Opt.optional(Schema.Array(Opt.text)),
  messageType: Opt.optional(Opt.choice("NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED")),
} satisfies Opt.FieldsOf<TopicOptions>)

export const fields = {
  version: Opt.orElse(Opt.choice("4.9.3", "5.5.1"), "5.5.1"),
  brokers: Opt.orElse(Opt.integer(1, 26), 1),
  slaves: Opt.orElse(Opt.boolean, false),
  slaveReads: Opt.optional(Opt.boolean),
  proxy: Opt.orElse(Opt.boolean, false),
  nameServers: Opt.orElse(Opt.integer(1, 26), 1),
  topics: Opt.orElse(Opt.record(TopicLayout), {}),
  namespace: Opt.optional(Opt.text),
  autoCreateTopics: Opt.orElse(Opt.boolean, true),
  autoCreateGroups: Opt.orElse(Opt.boolean, true),
  sqlFilters: Opt.optional(Opt.boolean),
  liteTopics: Opt.orElse(Opt.boolean, true),
  delayLevels: Opt.orElse(Schema.Array(Opt.interval), delayLevelMillis),
  transactionTimeout: Opt.orElse(Opt.timeout, 6000),
  transactionCheckInterval: Opt.optional(Opt.interval),
  reorderSends: Opt.orElse(Opt.boolean, false),
  pageCacheBytes: Opt.orElse(Opt.integer(0), Number.MAX_SAFE_INTEGER),
  maxBytes: Opt.orElse(Opt.integer(), 256 * 1024 * 1024),
} satisfies Opt.FieldsOf<FakeClusterOptions>

type Checked = Schema.Struct<typeof fields>["Type"]

/** Checked options, with durations in milliseconds. */
export interface Settings extends Checked {
  readonly is5: boolean
  readonly transactionCheckInterval: number
}

export const clusterName = "DefaultCluster"
export const proxyName = "proxy"
export const region = "DefaultRegion"

export const checkOptions = Effect.fnUntraced(function* (
  given: unknown,
): Effect.fn.Return<Settings, InvalidConfigError> {
  const options = yield* Opt.check(Schema.Struct(fields), given)
  const is5 = options.version === "5.5.1"
  if (options.proxy && !is5) return yield* new InvalidConfigError({ field: "proxy", reason: "only RocketMQ 5 has one" })
  yield* Opt.check(Opt.integer(1, 1024), options.delayLevels.length, "delayLevels.length")
  return { ...options, is5, transactionCheckInterval: options.transactionCheckInterval ?? (is5 ? 30_000 : 60_000) }
})
