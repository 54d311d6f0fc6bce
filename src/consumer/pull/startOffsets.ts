import * as Effect from "effect/Effect"
import { type OffsetError, type Offsets, queryConcurrency } from "../../cluster/offsets.ts"
import type { MessageQueue } from "../../model/Message.ts"
import { finishWithin } from "../../runtime/shutdown.ts"
import type { Member } from "../handling/delivery.ts"
import type { OffsetStore, SaveError } from "./offsetStore.ts"

export interface StartContext {
  readonly member: Member
  readonly offsets: Offsets
  readonly store: OffsetStore
}

// How long another member that started with this one may need to finish committing the start.
const peerMillis = 1000
const together = { concurrency: queryConcurrency }

const logBacklog = Effect.fnUntraced(function* (
  { member, offsets, store }: StartContext,
  topic: string,
  queues: ReadonlyArray<MessageQueue>,
): Effect.fn.Return<void, OffsetError> {
  if ((yield* Effect.forEach(queues, store.load, together)).some((offset) => offset)) return
  const lengthOf = (queue: MessageQueue): Effect.Effect<number, OffsetError> =>
    Effect.zipWith(offsets.max(queue), offsets.min(queue), (max, min) => max - min, { concurrent: true })
  const waiting = (yield* Effect.forEach(queues, lengthOf, together)).reduce((sum, length) => sum + length, 0)
  if (waiting === 0) return
  yield* Effect.logInfo(
    `Group ${member.settings.group} is new to ${topic}, and starts with the ${waiting} messages already there. Set from: "latest" to skip them.`,
  )
})

const commitStart = Effect.fnUntraced(function* (
  { member: { settings }, offsets, store }: StartContext,
  queues: ReadonlyArray<MessageQueue>,
  from: "latest" | number,
): Effect.fn.Return<void, SaveError> {
  // The ends come first. If the queues then still have no offset, no member had started when they were read.
  const ends = from === "latest" ? yield* Effect.forEach(queues, offsets.max, together) : []
  const stored = yield* store.loadAll(queues)
  const missing = queues.flatMap((queue, index) => (stored[index] === undefined ? [{ queue, end: ends[index] }] : []))
  if (from === "latest" && missing.length < queues.length) {
    // These were added after the group began, and are read whole; unless a member is committing them this moment.
    if (settings.delivery === "cluster" && missing.some(({ end }) => end !== 0)) {
      yield* finishWithin(peerMillis, Effect.never)
    }
    return
  }
  yield* Effect.forEach(
    missing,
    ({ end, queue }) =>
      Effect.flatMap(from === "latest" ? Effect.succeed(end ?? 0) : offsets.at(queue, from), (offset) =>
        store.save(queue, offset),
      ),
    together,
  )
})

/**
 * Commits where a new group starts in all of a topic's queues, whoever will own them. After this, a queue with no
 * offset is one that came later, and nothing in it may be skipped.
 */
export const prepareStart = (
  context: StartContext,
  topic: string,
  queues: ReadonlyArray<MessageQueue>,
): Effect.Effect<void> => {
  const { from, group } = context.member.settings
  if (from === "earliest") return Effect.ignore(logBacklog(context, topic, queues))
  return commitStart(context, queues, from).pipe(
    Effect.retry({ times: 1 }),
    Effect.catch(({ message }) =>
      Effect.logWarning(
        `Group ${group} could not fix where it starts in ${topic}, so it may get older messages than "from" asks. ${message}`,
      ),
    ),
  )
}
