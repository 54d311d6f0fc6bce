import type * as DateTime from "effect/DateTime"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import * as Offsets from "../../cluster/offsets.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import { InvalidConfigError, type InvalidNameError, type UnsupportedFeatureError } from "../../model/errors.ts"
import type { MessageQueue } from "../../model/Message.ts"
import * as Opt from "../../model/options.ts"
import { GetEarliestStoreTime } from "../../protocol/requests/offsets.ts"
import { makeCall } from "../../remoting/call.ts"
import * as Names from "../names.ts"
import { makeLocate, queueIds } from "../servers.ts"
import { type Time, timeOrNone } from "../time.ts"

/** What asking about one queue can fail with. */
export type QueueError = InvalidNameError | InvalidConfigError | Offsets.OffsetError

export interface PositionOperations {
  /** The offset of the oldest message that the queue still holds. */
  readonly minOffset: (queue: MessageQueue) => Effect.Effect<number, QueueError>
  /** The offset that the queue's next message will get. */
  readonly maxOffset: (queue: MessageQueue) => Effect.Effect<number, QueueError>
  /** The offset of the first message stored at or after this time, or `maxOffset` if there is none. */
  readonly offsetAt: (queue: MessageQueue, time: Time) => Effect.Effect<number, QueueError>
  /** When the oldest message that the queue still holds was stored. Undefined for an empty queue. */
  readonly earliestStoreTime: (
    queue: MessageQueue,
  ) => Effect.Effect<DateTime.Utc | undefined, QueueError | UnsupportedFeatureError>
}

const Queue = Schema.Struct({ topic: Opt.text, brokerName: Opt.text, queueId: Opt.integer(0) })

export const make = Effect.gen(function* () {
  const routes = yield* RouteCache
  const names = yield* Names.make
  const call = yield* makeCall
  const locate = yield* makeLocate
  const offsets = yield* Offsets.make

  // A broker would answer 0 for a queue that does not exist.
  const ask = Effect.fnUntraced(function* <A>(
    given: MessageQueue,
    question: (queue: MessageQueue) => Effect.Effect<A, Offsets.OffsetError>,
  ): Effect.fn.Return<A, QueueError> {
    const { brokerName, queueId, topic: name } = yield* Opt.check(Queue, given, "queue")
    const topic = yield* names.topic(name)
    const holder = (yield* locate(topic)).find((candidate) => candidate.name === brokerName)
    if (holder === undefined || !queueIds(holder).includes(queueId)) {
      const reason = `${name} has no queue ${queueId} on a running broker named ${brokerName}`
      return yield* new InvalidConfigError({ field: "queue", reason })
    }
    if (routes.peek(topic)?.brokers.has(brokerName) === false) yield* routes.refresh(topic)
    return yield* question({ topic, brokerName, queueId })
  })

  return {
    minOffset: (queue) => ask(queue, offsets.min),
    maxOffset: (queue) => ask(queue, offsets.max),
    offsetAt: (queue, time) =>
      Effect.flatMap(Opt.check(Schema.Struct({ time: Opt.time }), { time }), ({ time: millis }) =>
        ask(queue, (wire) => offsets.at(wire, millis)),
      ),
    earliestStoreTime: (queue) =>
      ask(queue, (wire) =>
        offsets.addressOf(wire).pipe(
          Effect.flatMap((address) => call(address, GetEarliestStoreTime, wire)),
          Effect.map(({ timestamp }) => timeOrNone(timestamp)),
        ),
      ),
  } satisfies PositionOperations
})
