/** Dead letters stay in their topic until they expire. The group's offset there marks how far they were redriven. */
import * as Effect from "effect/Effect"
import { plainPull } from "../../cluster/offsets.ts"
import type { CallError } from "../../model/errors.ts"
import type { MessageQueue } from "../../model/Message.ts"
import { deadLetterTopic } from "../../protocol/names.ts"
import { GetQueueEntries, ViewMessage } from "../../protocol/requests/adminMessages.ts"
import { QueryOffset } from "../../protocol/requests/offsets.ts"
import { Pull } from "../../protocol/requests/pull.ts"
import { GetTopicStats } from "../../protocol/requests/topics.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import { makeCall, orNone } from "../../remoting/call.ts"
import * as Marks from "./redriveMarks.ts"

/** The dead letters of one queue that wait to be redriven. */
export interface Waiting {
  readonly queue: MessageQueue
  readonly from: number
  readonly end: number
  /** Of those that were redriven by their id, by slot. */
  readonly marks: ReadonlyArray<number>
}

interface Page {
  readonly letters: ReadonlyArray<StoredMessage>
  readonly next: number
}

const pageSize = 32
// As a broker limits a pull.
const pageBytes = 256 * 1024

/** Whether a stored dead letter of this queue still waits. */
export const isWaiting = ({ from, marks, queue }: Waiting, letter: StoredMessage): boolean =>
  letter.queueId === queue.queueId && letter.queueOffset >= from && !marks.includes(Marks.markOf(letter))

const countOf = ({ end, from, marks }: Waiting): number =>
  end - from - new Set(marks.map(Marks.offsetOf).filter((offset) => offset >= from && offset < end)).size

const isClosedToReads = (error: CallError): boolean =>
  error._tag === "BrokerError" && error.code === ResponseCode.NoPermission && /the topic\[/.test(error.remark)

/** Finds, counts and reads a group's dead letters on one broker. */
export const make = Effect.gen(function* () {
  const call = yield* makeCall
  const marks = yield* Marks.make

  const waitingAt = Effect.fnUntraced(function* (
    address: string,
    group: string,
  ): Effect.fn.Return<ReadonlyArray<Waiting>, CallError> {
    const topic = deadLetterTopic(group)
    const stats = yield* call(address, GetTopicStats, { topic }).pipe(orNone(ResponseCode.TopicNotExist))
    const waiting: Array<Waiting> = []
    for (const [queue, { maxOffset, minOffset }] of stats?.body.offsetTable ?? []) {
      const stored = yield* call(address, QueryOffset, { ...queue, consumerGroup: group }).pipe(
        orNone(ResponseCode.QueryNotFound),
      )
      // An offset past the end was left by an earlier topic of this name.
      const from = stored === undefined || stored.offset > maxOffset ? minOffset : Math.max(stored.offset, minOffset)
      if (from < maxOffset)
        waiting.push({ queue, from, end: maxOffset, marks: yield* marks.read(address, group, queue) })
    }
    return waiting
  })

  const countAt = (address: string, group: string): Effect.Effect<number, CallError> =>
    Effect.map(waitingAt(address, group), (queues) => queues.reduce((sum, queue) => sum + countOf(queue), 0))

  const pull = (address: string, consumerGroup: string, queue: MessageQueue, queueOffset: number, maxMsgNums: number) =>
    Effect.map(
      call(address, Pull, { ...queue, ...plainPull, consumerGroup, queueOffset, maxMsgNums }),
      ({ body, code, nextBeginOffset }): Page => ({
        letters: body,
        next: code === ResponseCode.PullNotFound ? Infinity : nextBeginOffset,
      }),
    )

  /** Up to RocketMQ 4.8, dead-letter topics are made without the read permission. This leaves them as they are. */
  const view = Effect.fnUntraced(function* (
    address: string,
    queue: MessageQueue,
    index: number,
    count: number,
  ): Effect.fn.Return<Page, CallError> {
    const { minQueueIndex, queueData = [] } = (yield* call(address, GetQueueEntries, { ...queue, index, count })).body
    if (index < minQueueIndex) return { letters: [], next: minQueueIndex }
    let bytes = 0
    const entries = queueData.filter(({ physicSize }, place) => (bytes += physicSize) <= pageBytes || place === 0)
    const replies = yield* Effect.forEach(
      entries,
      ({ physicOffset }) => call(address, ViewMessage, { offset: BigInt(physicOffset), topic: queue.topic }),
      { concurrency: "unbounded" },
    )
    return { letters: replies.flatMap(({ body }) => body), next: index + (entries.length || Infinity) }
  })

  /** Visits the letters from `from` to `end` in order, marked ones too, until `visit` returns false. */
  const forEachPage = Effect.fnUntraced(function* <E>(
    address: string,
    group: string,
    { end, from, queue }: Pick<Waiting, "queue" | "from" | "end">,
    visit: (letters: ReadonlyArray<StoredMessage>) => Effect.Effect<boolean, E>,
  ): Effect.fn.Return<void, E | CallError> {
    for (let next = from; next < end;) {
      const count = Math.min(pageSize, end - next)
      const page: Page = yield* Effect.catchIf(pull(address, group, queue, next, count), isClosedToReads, () =>
        view(address, queue, next, count),
      )
      if (!(yield* visit(page.letters))) return
      next = page.next
    }
  })

  return { waitingAt, countAt, forEachPage }
})
