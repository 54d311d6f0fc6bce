import type * as DateTime from "effect/DateTime"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import type { InvalidConfigError } from "../model/errors.ts"
import * as Opt from "../model/options.ts"
import { type Allocation, averagely } from "./Allocation.ts"

/** A place to start reading. */
export type From = "earliest" | "latest" | DateTime.DateTime | Date

/** The options of a consumer. */
export interface Options {
  readonly group: string
  /** Where a group with no offsets starts. Default: `"earliest"`, or `"latest"` for broadcast. */
  readonly from?: From | undefined
  /** Handles the messages of each key, or with `true` of each queue, one at a time and in order. Default: false. */
  readonly ordered?: boolean | "key" | undefined
  /** Default: `"cluster"`, in which the members share the queues. */
  readonly delivery?: "cluster" | "broadcast" | "pop" | "lite" | undefined
  /** How many handlers of each subscription run at once. Default: 20. */
  readonly concurrency?: number | undefined
  /** Tries before a message is dead-lettered. Default: 17, as in Java; no limit if ordered, lite or broadcast. */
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
  /** POP and lite only: how long a message stays hidden after its member dies. It is extended until then. Default: 30 seconds. */
  readonly invisibleFor?: Duration.Input | undefined
}

/** A checked start: a word, or epoch milliseconds. */
export type Start = "earliest" | "latest" | number

/** The Schema of each option. Those whose default depends on another option have none here. */
export const fields = {
  group: Opt.text,
  from: Opt.optional(Opt.place),
  ordered: Opt.orElse(
    Opt.value<boolean | "key">(`true, false or "key"`, (input) => input === "key" || typeof input === "boolean", true),
    false,
  ),
  delivery: Opt.orElse(Opt.choice("cluster", "broadcast", "pop", "lite"), "cluster"),
  concurrency: Opt.optional(Opt.integer(1, 100_000)),
  maxAttempts: Opt.optional(Opt.limit()),
  allocation: Opt.optional(Opt.callback<Allocation>("a function, such as Allocation.averagely")),
  handlerTimeout: Opt.orElse(Opt.timeout, 900_000),
  stuckAfter: Opt.orElse(Opt.timeout, 60_000),
  maxBufferedBytes: Opt.orElse(Opt.integer(1024), 64 << 20),
  offsets: Opt.optional(
    Opt.either(`"memory" or { file: "a/path" }`, Opt.choice("memory"), Schema.Struct({ file: Opt.text })),
  ),
  invisibleFor: Opt.optional(Opt.timeout),
} satisfies Opt.FieldsOf<Options>

/** Options that are each valid. */
export type Checked = Schema.Struct<typeof fields>["Type"]

/** Checked options, with durations in milliseconds. */
export interface Settings extends Checked {
  readonly from: Start
  readonly concurrency: number
  /** Infinity for no limit. */
  readonly maxAttempts: number
  readonly allocation: Allocation
  readonly offsetFile: string | undefined
  readonly invisibleFor: number
}

const findConflict = (options: Checked): readonly [field: string, reason: string] | undefined => {
  const { allocation, delivery, invisibleFor, offsets, ordered } = options
  if (offsets !== undefined && delivery !== "broadcast") {
    return ["offsets", "only a broadcast consumer keeps its own; the broker keeps the others'"]
  }
  if (typeof offsets === "object" && offsets.file === "") return ["offsets", "its file's name is empty"]
  if (ordered === "key" && delivery === "broadcast") return ["ordered", `"key" needs delivery: "cluster"; use true`]
  if (delivery !== "pop" && delivery !== "lite") {
    return invisibleFor === undefined ? undefined : ["invisibleFor", `it needs delivery: "pop" or "lite"`]
  }
  if (invisibleFor !== undefined && (invisibleFor < 5000 || invisibleFor > 7_200_000)) {
    return ["invisibleFor", "it must be from 5 seconds to 2 hours"]
  }
  if (delivery === "lite") {
    if (ordered === "key") return ["ordered", "each lite topic is in order already"]
    if ((options.from ?? "earliest") !== "earliest") return ["from", "a group reads each lite topic from its start"]
    return allocation === undefined ? undefined : ["allocation", "a lite member reads what it subscribes to"]
  }
  if (ordered) return ["ordered", `POP hands one queue's messages to many members at once; use delivery: "cluster"`]
  return allocation === undefined ? undefined : ["allocation", "every POP member reads every queue"]
}

/** Refuses options that do not go together, and adds the remaining defaults. */
export const toSettings = (options: Checked): Effect.Effect<Settings, InvalidConfigError> => {
  const conflict = findConflict(options)
  if (conflict !== undefined) return Opt.invalid(...conflict)
  const isBroadcast = options.delivery === "broadcast"
  const ordered = options.delivery === "lite" || options.ordered
  return Effect.succeed({
    ...options,
    ordered,
    from: options.from ?? (isBroadcast ? "latest" : "earliest"),
    concurrency: options.concurrency ?? 20,
    maxAttempts: options.maxAttempts ?? (ordered || isBroadcast ? Infinity : 17),
    allocation: options.allocation ?? averagely,
    offsetFile: typeof options.offsets === "object" ? options.offsets.file : undefined,
    invisibleFor: options.invisibleFor ?? 30_000,
  })
}
