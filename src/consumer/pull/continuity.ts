/** Notices when a queue is no longer the one that an offset belongs to: its topic was made again, or its log cut short. */
import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import { masterOf } from "../../cluster/masterOf.ts"
import * as Offsets from "../../cluster/offsets.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import type { MessageQueue } from "../../model/Message.ts"
import { javaHash } from "../../protocol/hash.ts"
import { Property } from "../../protocol/Properties.ts"
import { Pull } from "../../protocol/requests/pull.ts"
import { propertyOf, sizeOf, type StoredMessage } from "../../protocol/StoredMessage.ts"
import { makeCall } from "../../remoting/call.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { Member } from "../group/member.ts"

/** Enough of a message to know it again. Not its log offset, which tiered storage rewrites. */
interface Mark {
  readonly offset: number
  readonly storedAt: number
  readonly hash: number
  readonly size: number
}

const markOf = (stored: StoredMessage): Mark => ({
  offset: stored.queueOffset,
  storedAt: stored.storeTimestamp,
  hash: javaHash(propertyOf(stored, Property.Id) ?? "") ^ stored.bodyCrc,
  size: sizeOf(stored),
})

/** Two messages that were read from one queue. If they are still there, so is everything before them. */
export class Marks {
  /** The newest as of the last check. Those after it may be from another queue of the same name. */
  checked: Mark | undefined = undefined
  /** The newest. A log that is cut short loses it first. */
  last: Mark | undefined = undefined
  checkedAt: number = -Infinity

  saw(stored: StoredMessage): void {
    this.last = markOf(stored)
    this.checked ??= this.last
  }
}

// A check reads a message again, so for a large one it comes seldom enough to cost 5 kB a second.
const smallSize = 4096
const bytesPerMilli = 5
// These reads are outside the byte budget.
const largeReadsAtOnce = 8

export const make = Effect.gen(function* () {
  const { labelOf, settings, wireGroup: consumerGroup } = yield* Member
  const { background } = yield* Supervisor
  const [routes, call, offsets] = yield* Effect.all([RouteCache, makeCall, Offsets.makeAs(consumerGroup)])
  const largeReads = new Map<string, Semaphore.Semaphore>()

  // From the master only: a slave may be behind.
  const read = Effect.fnUntraced(function* (queue: MessageQueue, queueOffset: number, size: number) {
    const address = yield* masterOf(routes.peek(queue.topic), queue.brokerName)
    const request = call(address, Pull, { ...queue, ...Offsets.plainPull, consumerGroup, queueOffset, maxMsgNums: 1 })
    const permits = largeReads.get(queue.brokerName) ?? Semaphore.makeUnsafe(largeReadsAtOnce)
    largeReads.set(queue.brokerName, permits)
    const reply = yield* size > smallSize ? permits.withPermit(request) : request
    const stored = reply.body.find((message) => message.queueOffset === queueOffset)
    // RocketMQ 5 tells of an admin's reset in whichever pull comes first.
    const resetTo = reply.remark.includes("OFFSET_RESET") ? reply.nextBeginOffset : undefined
    return { found: stored && markOf(stored), min: reply.minOffset, max: reply.maxOffset, resetTo }
  })

  /** Succeeds with where to start again, unless the message is still there. */
  const compare = Effect.fnUntraced(function* (queue: MessageQueue, mark: Mark, position: number) {
    const { found, max, min, resetTo } = yield* read(queue, mark.offset, mark.size)
    if (resetTo !== undefined) return resetTo
    // A message can also be missing because it has expired, or its topic is compacted.
    const isThere =
      found === undefined ? max > mark.offset : found.storedAt === mark.storedAt && found.hash === mark.hash
    if (isThere) return undefined
    // Whatever took its place was stored after it, unless the broker's clock has gone back.
    const firstNew = yield* offsets.at(queue, mark.storedAt)
    const offset = Math.max(min, Math.min(firstNew > mark.offset ? min : firstNew, position))
    yield* Effect.logWarning(
      `Group ${settings.group} was at offset ${position} of ${labelOf(queue)}, but the topic was made again, or the broker lost the end of its log. It goes on from ${offset}.`,
    )
    return offset
  })

  return {
    isDue: ({ checked, checkedAt }: Marks): boolean =>
      background.now() >= checkedAt + ((checked?.size ?? 0) - smallSize) / bytesPerMilli,
    /**
     * Succeeds with where to start again, if the queue has changed. `next` is the next offset to pull, and `position`
     * the one to commit. `mayHaveRestarted` says that the broker may have restarted since the last pull.
     */
    check: Effect.fnUntraced(function* (
      queue: MessageQueue,
      marks: Marks,
      { next, position }: { readonly next: number; readonly position: number },
      mayHaveRestarted: boolean,
    ): Effect.fn.Return<number | undefined, Offsets.OffsetError> {
      const { checked, last } = marks
      let newest = last
      // The filter may have left out the latest messages. The newest is read first, so that the check vouches for it.
      if ((last?.offset ?? -1) < next - 1 && (last === undefined || !mayHaveRestarted)) {
        const { found, resetTo } = yield* read(queue, next - 1, last?.size ?? Infinity)
        if (resetTo !== undefined) return resetTo
        newest = found ?? last
      }
      for (const mark of new Set(mayHaveRestarted ? [checked, last] : [checked])) {
        const offset = mark && (yield* compare(queue, mark, position))
        if (offset !== undefined) return offset
      }
      marks.checked = newest ?? marks.checked
      if (marks.last === last) marks.last = newest
      marks.checkedAt = background.now()
      return undefined
    }),
  }
})

export type Continuity = Effect.Success<typeof make>
