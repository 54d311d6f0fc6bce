/** Dead letters stay in their topic until they expire. The group's offset there marks how far they were redriven. */
import * as Effect from "effect/Effect"
import type { CallError } from "../../model/errors.ts"
import type { MessageQueue } from "../../model/Message.ts"
import { deadLetterTopic } from "../../protocol/names.ts"
import { QueryOffset } from "../../protocol/requests/offsets.ts"
import { GetTopicStats } from "../../protocol/requests/topics.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { makeCall, orNone } from "../../remoting/call.ts"

/** The dead letters of one queue that wait to be redriven. */
export interface Waiting {
  readonly queue: MessageQueue
  readonly from: number
  readonly end: number
}

export const make = Effect.gen(function* () {
  const call = yield* makeCall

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
      if (from < maxOffset) waiting.push({ queue, from, end: maxOffset })
    }
    return waiting
  })

  const countAt = (address: string, group: string): Effect.Effect<number, CallError> =>
    Effect.map(waitingAt(address, group), (queues) => queues.reduce((sum, { end, from }) => sum + end - from, 0))

  return { waitingAt, countAt }
})
