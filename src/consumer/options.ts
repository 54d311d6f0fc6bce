import * as DateTime from "effect/DateTime"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { InvalidConfigError } from "../model/errors.ts"
import { choiceOption, integerOption, invalid, millisOption } from "../model/options.ts"
import { type Allocation, averagely } from "./Allocation.ts"

/** A place to start reading. */
export type From = "earliest" | "latest" | DateTime.DateTime | Date

/** The options of a consumer. */
export interface Options {
  readonly group: string
  /** Where a group with no offsets starts. Default: `"earliest"`, or `"latest"` for broadcast. */
  readonly from?: From | undefined
  /** Handles each queue's messages one at a time, in order, under the broker's lock. Default: false. */
  readonly ordered?: boolean | undefined
  /** Default: `"cluster"`, in which the members share the queues. */
  readonly delivery?: "cluster" | "broadcast" | "pop" | undefined
  /** How many handlers run at once. Default: 20. */
  readonly concurrency?: number | undefined
  /** Tries before a message is dead-lettered. Default: 17, as in Java; no limit if ordered or broadcast. */
  readonly maxAttempts?: number | undefined
  /** Default: `Allocation.averagely`. */
  readonly allocation?: Allocation | undefined
  /** A handler that runs this long is interrupted, and counts as failed. Default: 15 minutes. */
  readonly handlerTimeout?: Duration.Input | undefined
  /** A handler that runs this long fails `RocketMQ.health`. Default: 1 minute. */
  readonly stuckAfter?: Duration.Input | undefined
  /** The most bytes that are pulled and not yet finished, over all queues. Default: 64 MiB. */
  readonly maxBufferedBytes?: number | undefined
  /** Where a broadcast consumer keeps its place. Default: `"memory"`, so that each run starts at `from`. */
  readonly offsets?: "memory" | { readonly file: string } | undefined
  /** POP only: how long a message stays hidden after its member dies. It is extended until then. Default: 30 seconds. */
  readonly invisibleFor?: Duration.Input | undefined
}

/** A checked start: a word, or epoch milliseconds. */
export type Start = "earliest" | "latest" | number

/** Checked options, with durations in milliseconds. */
export interface Settings {
  /** As the user names it. */
  readonly group: string
  readonly from: Start
  readonly ordered: boolean
  readonly delivery: "cluster" | "broadcast" | "pop"
  readonly concurrency: number
  /** Infinity for no limit. */
  readonly maxAttempts: number
  readonly allocation: Allocation
  readonly handlerTimeout: number
  readonly stuckAfter: number
  readonly maxBufferedBytes: number
  readonly offsetFile: string | undefined
  readonly invisibleFor: number
}

export const checkFrom = (from: From): Effect.Effect<Start, InvalidConfigError> => {
  if (typeof from === "string") return choiceOption<"earliest" | "latest">("from", from, ["earliest", "latest"])
  const millis = DateTime.isDateTime(from) ? DateTime.toEpochMillis(from) : from instanceof Date ? from.getTime() : NaN
  return Number.isFinite(millis)
    ? Effect.succeed(Math.max(millis, 0))
    : Effect.fail(new InvalidConfigError({ field: "from", reason: `it must be "earliest", "latest" or a valid time` }))
}

const checkOffsetFile = ({ delivery, offsets }: Options): Effect.Effect<string | undefined, InvalidConfigError> => {
  if (offsets === undefined) return Effect.undefined
  if (delivery !== "broadcast")
    return invalid("offsets", "only a broadcast consumer keeps its own; the broker keeps the others'")
  if (offsets === "memory") return Effect.undefined
  return offsets.file ? Effect.succeed(offsets.file) : invalid("offsets", `it must be "memory" or { file: "a/path" }`)
}

const checkPop = Effect.fnUntraced(function* (options: Options): Effect.fn.Return<number, InvalidConfigError> {
  const invisibleFor = yield* millisOption("invisibleFor", options.invisibleFor ?? "30 seconds")
  if (options.delivery !== "pop") {
    return options.invisibleFor === undefined
      ? invisibleFor
      : yield* invalid("invisibleFor", `it needs delivery: "pop"`)
  }
  if (invisibleFor < 5000 || invisibleFor > 7_200_000)
    return yield* invalid("invisibleFor", "it must be from 5 seconds to 2 hours")
  if (options.ordered)
    return yield* invalid("ordered", `POP hands one queue's messages to many members at once; use delivery: "cluster"`)
  if (options.allocation !== undefined) return yield* invalid("allocation", "every POP member reads every queue")
  return invisibleFor
})

export const checkOptions = Effect.fnUntraced(function* (
  options: Options,
): Effect.fn.Return<Settings, InvalidConfigError> {
  const delivery = yield* choiceOption("delivery", options.delivery ?? "cluster", ["cluster", "broadcast", "pop"])
  const ordered = options.ordered ?? false
  const maxAttempts = options.maxAttempts ?? (ordered || delivery === "broadcast" ? Infinity : 17)
  return {
    group: options.group,
    from: yield* checkFrom(options.from ?? (delivery === "broadcast" ? "latest" : "earliest")),
    ordered,
    delivery,
    concurrency: yield* integerOption("concurrency", options.concurrency ?? 20, 1, 100_000),
    maxAttempts: maxAttempts === Infinity ? Infinity : yield* integerOption("maxAttempts", maxAttempts),
    allocation: options.allocation ?? averagely,
    handlerTimeout: yield* millisOption("handlerTimeout", options.handlerTimeout ?? "15 minutes"),
    stuckAfter: yield* millisOption("stuckAfter", options.stuckAfter ?? "1 minute"),
    maxBufferedBytes: yield* integerOption("maxBufferedBytes", options.maxBufferedBytes ?? 64 << 20, 1024),
    offsetFile: yield* checkOffsetFile(options),
    invisibleFor: yield* checkPop(options),
  }
})
