import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import { masterOf } from "../../cluster/masterOf.ts"
import * as Offsets from "../../cluster/offsets.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import { BrokerError } from "../../model/errors.ts"
import type { MessageQueue } from "../../model/Message.ts"
import { isWhole } from "../../protocol/Received.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import type { Flag } from "../../runtime/problems.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { Failures } from "../group/failures.ts"
import { Member } from "../group/member.ts"
import type { Delivery } from "../handling/delivery.ts"
import type { Failure } from "../handling/failure.ts"
import { Processor } from "../handling/processor.ts"
import { SendBack } from "../handling/sendBack.ts"

/** What becomes of one queue's failed messages. */
export interface Retries {
  /** Succeeds with undefined once the broker has the message back, or else with how soon to run it here again. */
  readonly failed: (delivery: Restorable, failure: Failure) => Effect.Effect<number | undefined>
  readonly finished: (delivery: Delivery) => void
  /** The queue is no longer ours, so nothing that ends later is a problem. */
  readonly close: () => void
}

type Restorable = Omit<Delivery, "stored"> & { stored: StoredMessage }

export const attemptsToReport = 5
const notDurable = "it stored the dead letter, but could not flush or replicate it in time"

export const inPlaceDelay = (attempt: number): number => Math.min(1000 * 2 ** (attempt - 1), 30_000)

/** Makes the Retries of each queue. With `isInPlace`, only dead letters go back to the broker. */
export const make = Effect.gen(function* () {
  const { labelOf, settings, wireGroup } = yield* Member
  const { background, problems } = yield* Supervisor
  const { deadLettered } = yield* Processor
  const failures = yield* Failures.key
  const offsets = yield* Offsets.makeAs(wireGroup)
  const sendBack = yield* SendBack
  const routes = yield* RouteCache

  return (queue: MessageQueue, isInPlace: boolean): Retries => {
    const sendBacks = failures.count("send failed messages back to", queue.brokerName)
    let blocked: Flag | undefined
    // The last message that had to stay here. Once it is finished, the problems are over.
    let kept: Delivery | undefined
    let isOpen = true

    // A handler may have changed the body. Reading it again now is cheaper than copying every body.
    const restore = (delivery: Restorable): Effect.Effect<void, Offsets.OffsetError> =>
      isWhole(delivery.stored)
        ? Effect.void
        : Effect.map(offsets.messageAt(queue, delivery.stored.queueOffset), (fresh) => {
            if (fresh?.bodyCrc === delivery.stored.bodyCrc) delivery.stored = fresh
          })

    const keep = (delivery: Delivery, failure: Failure): number => {
      const { attempt, stored } = delivery
      if (attempt >= (kept?.attempt ?? 0)) kept = delivery
      if (isOpen && attempt >= attemptsToReport && !failure.isOnlyWaiting) {
        // In a fiber, where a defect in Namespace cannot stop the retry.
        background.fork(
          Effect.sync(() => {
            blocked ??= problems.flag("HandlerStuck", `group ${settings.group} on ${labelOf(queue)}`)
            blocked.raise(
              `Group ${settings.group} has failed ${attempt} times at offset ${stored.queueOffset} of ${labelOf(queue)}, and cannot commit beyond that message.`,
            )
          }),
        )
      }
      return failure.delayMillis ?? inPlaceDelay(attempt)
    }

    /** Succeeds with whether the broker has it. */
    const giveBack = Effect.fnUntraced(function* (delivery: Restorable, failure: Failure) {
      if (!isOpen) return false
      yield* restore(delivery)
      // A copy would give a damaged body a good checksum.
      if (!failure.deadLetter && (isInPlace || !isWhole(delivery.stored))) return false
      const address = yield* masterOf(routes.peek(queue.topic), queue.brokerName)
      const result = yield* sendBack.send({ ...queue, address }, delivery, failure).pipe(
        // With only `Sub`, RocketMQ 4 allows only the retries that the broker can copy. The others wait here.
        Effect.catchIf(
          (error) => error._tag === "AccessDeniedError" && !failure.deadLetter,
          () => Effect.undefined,
        ),
      )
      if (result === undefined) return false
      // To keep a retry here as well would double it at each failure, for as long as a slave is down.
      if (result === "stored" || !failure.deadLetter) return true
      return yield* new BrokerError({ address, code: ResponseCode.FlushDiskTimeout, remark: notDurable })
    })

    return {
      failed: Effect.fnUntraced(function* (delivery, failure) {
        const result = yield* sendBacks.attempt(sendBack.inTurn(queue.brokerName, giveBack(delivery, failure)))
        if (!isOpen) sendBacks.drop()
        if (Result.isFailure(result) || !result.success) return keep(delivery, failure)
        if (failure.deadLetter) deadLettered(delivery)
        return undefined
      }),
      finished: (delivery) => {
        if (delivery !== kept) return
        kept = undefined
        blocked?.lower()
        sendBacks.succeeded()
      },
      close: () => {
        isOpen = false
        blocked?.drop()
        sendBacks.drop()
      },
    }
  }
})
