import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import * as Offsets from "../../cluster/offsets.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import type { InvalidConfigError, InvalidNameError, TopicNotFoundError } from "../../model/errors.ts"
import type { MessageQueue } from "../../model/Message.ts"
import * as Opt from "../../model/options.ts"
import { ResetGroup } from "../../protocol/requests/adminGroups.ts"
import { CommitOffset } from "../../protocol/requests/offsets.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { makeCall, orNone } from "../../remoting/call.ts"
import { type AdminError, BrokerNotReadyError, type GroupNotFoundError } from "../errors.ts"
import * as Names from "../names.ts"
import { across, changeTimeout, type Holder, makeLocate, queueIds } from "../servers.ts"
import type { Time } from "../time.ts"
import * as GroupLookup from "./groupLookup.ts"

/** The options of `admin.resetOffsets`. */
export interface ResetOptions {
  readonly topic: string
  /** With a time, the group next gets the first message stored at or after it. */
  readonly to: "earliest" | "latest" | Time
  /** Only works out the changes. */
  readonly dryRun?: boolean | undefined
}

/** How a group's offset in one queue moves. */
export interface OffsetChange {
  readonly queue: MessageQueue
  /** Undefined, or on some brokers 0, when the group had none. */
  readonly from: number | undefined
  readonly to: number
}

export interface ResetOperation {
  /** Moves a group in every queue of a topic, whether or not it is running. */
  readonly resetOffsets: (
    group: string,
    options: ResetOptions,
  ) => Effect.Effect<
    ReadonlyArray<OffsetChange>,
    | InvalidNameError
    | InvalidConfigError
    | GroupNotFoundError
    | TopicNotFoundError
    | AdminError<ReadonlyArray<OffsetChange>>
  >
}

const Options = Schema.Struct({
  topic: Opt.text,
  to: Opt.place,
  dryRun: Opt.optional(Opt.boolean),
} satisfies Opt.FieldsOf<ResetOptions>)

type Target = "earliest" | "latest" | number

// RocketMQ 4 moves a running group to the message nearest a time, or to any of several that share it. Asking for
// a millisecond earlier may repeat a message, but never skips one.
const timestampOf = (target: Target): number =>
  target === "latest" ? -1 : target === "earliest" ? 0 : Math.max(target - 1, 0)

export const make = Effect.gen(function* () {
  const routes = yield* RouteCache
  const names = yield* Names.make
  const call = yield* makeCall
  const locate = yield* makeLocate
  const lookup = yield* GroupLookup.make
  const offsets = yield* Offsets.make

  const plan = Effect.fnUntraced(function* (group: string, queue: MessageQueue, target: Target) {
    const to = yield* typeof target === "number"
      ? offsets.at(queue, target)
      : (target === "earliest" ? offsets.min : offsets.max)(queue)
    return { queue, from: yield* offsets.committed(group, queue), to }
  })

  const apply = Effect.fnUntraced(function* (
    address: string,
    group: string,
    changes: ReadonlyArray<OffsetChange>,
    target: Target,
  ) {
    // This is all that a stopped group needs on RocketMQ 4, which also resets a running one only if each queue has an offset.
    for (const { queue, to } of changes) {
      yield* call(address, CommitOffset, { ...queue, consumerGroup: group, commitOffset: to })
    }
    const moved = new Map<number, number>()
    for (const { queue, to } of changes) {
      if (moved.has(queue.queueId)) continue
      const request = { ...queue, group, offset: to, timestamp: timestampOf(target), isForce: true }
      const reply = yield* call(address, ResetGroup, request, changeTimeout).pipe(
        orNone(ResponseCode.ConsumerNotOnline),
      )
      if (reply === undefined) break
      for (const [{ queueId }, offset] of reply.body.offsetTable) moved.set(queueId, offset)
      if (!moved.has(queue.queueId)) {
        return yield* new BrokerNotReadyError({
          reason: `It does not tell running members of queue ${queue.queueId}, which is closed to writes. Stop them, and reset again.`,
        })
      }
    }
    return changes.map((change) => ({ ...change, to: moved.get(change.queue.queueId) ?? change.to }))
  })

  const resetOffsets: ResetOperation["resetOffsets"] = Effect.fn("Admin.resetOffsets")(function* (name, given) {
    const { to: target, ...options } = yield* Opt.check(Options, given)
    const group = yield* names.group(name)
    const topic = yield* names.topic(options.topic)
    const holders = yield* locate(topic)
    yield* routes.refresh(topic)
    yield* lookup.find(group)
    return yield* across(
      `reset ${name} in ${options.topic}`,
      holders,
      Effect.fnUntraced(function* (address, holder: Holder) {
        const changes = yield* Effect.forEach(
          queueIds(holder),
          (queueId) => plan(group, { topic, brokerName: holder.name, queueId }, target),
          { concurrency: Offsets.queryConcurrency },
        )
        return options.dryRun ? changes : yield* apply(address, group, changes, target)
      }),
      (parts) => parts.flat().map((change) => ({ ...change, queue: { ...change.queue, topic: options.topic } })),
    )
  })

  return { resetOffsets } satisfies ResetOperation
})
