import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { InvalidConfigError } from "../model/errors.ts"
import { choiceOption, integerOption, millisOption } from "../model/options.ts"
import { delayLevelMillis } from "../protocol/delayLevels.ts"

/** The releases that the fake can pose as. */
export type Version = "4.9.3" | "5.5.1"

/** How a topic is laid out. */
export interface TopicOptions {
  /** On each broker. Default: 4. */
  readonly queues?: number | undefined
  /** The brokers that have it. Default: all. */
  readonly brokers?: ReadonlyArray<string> | undefined
}

/** The options of `FakeCluster.layer`. */
export interface FakeClusterOptions {
  /** Default: "5.5.1". */
  readonly version?: Version | undefined
  /** How many masters: `broker-a`, `broker-b` and so on, in `DefaultCluster`. Default: 1. */
  readonly brokers?: number | undefined
  /** Gives each master a slave that serves reads, named like `broker-a-slave`. Default: false. */
  readonly slaves?: boolean | undefined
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
  /** Whether SQL92 filters are allowed, as with a broker's `enablePropertyFilter`. Default: true. */
  readonly sqlFilters?: boolean | undefined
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

/** Checked options, with durations in milliseconds. */
export interface Settings {
  readonly version: Version
  readonly is5: boolean
  readonly brokers: number
  readonly slaves: boolean
  readonly nameServers: number
  readonly autoCreateTopics: boolean
  readonly autoCreateGroups: boolean
  readonly sqlFilters: boolean
  readonly delayLevels: ReadonlyArray<number>
  readonly transactionTimeout: number
  readonly transactionCheckInterval: number
  readonly reorderSends: boolean
  readonly pageCacheBytes: number
  readonly maxBytes: number
}

export const clusterName = "DefaultCluster"
export const region = "DefaultRegion"

export const checkOptions = Effect.fnUntraced(function* (
  options: FakeClusterOptions,
): Effect.fn.Return<Settings, InvalidConfigError> {
  const version = yield* choiceOption<Version>("version", options.version ?? "5.5.1", ["4.9.3", "5.5.1"])
  const is5 = version === "5.5.1"
  const levels = options.delayLevels ?? delayLevelMillis
  yield* integerOption("delayLevels.length", levels.length, 1, 1024)
  return {
    version,
    is5,
    brokers: yield* integerOption("brokers", options.brokers ?? 1, 1, 26),
    slaves: options.slaves ?? false,
    nameServers: yield* integerOption("nameServers", options.nameServers ?? 1, 1, 26),
    autoCreateTopics: options.autoCreateTopics ?? true,
    autoCreateGroups: options.autoCreateGroups ?? true,
    sqlFilters: options.sqlFilters ?? true,
    delayLevels: yield* Effect.forEach(levels, (level) => millisOption("delayLevels", level)),
    transactionTimeout: yield* millisOption("transactionTimeout", options.transactionTimeout ?? 6000),
    transactionCheckInterval: yield* millisOption(
      "transactionCheckInterval",
      options.transactionCheckInterval ?? (is5 ? 30_000 : 60_000),
    ),
    reorderSends: options.reorderSends ?? false,
    pageCacheBytes: yield* integerOption("pageCacheBytes", options.pageCacheBytes ?? Number.MAX_SAFE_INTEGER, 0),
    maxBytes: yield* integerOption("maxBytes", options.maxBytes ?? 256 * 1024 * 1024),
  }
})
