import * as Effect from "effect/Effect"
import type { MessageQueue } from "../../model/Message.ts"
import type { Failure } from "../handling/failure.ts"
import type { Delivery } from "../handling/delivery.ts"
import { isFailureTopic, labelOf, type QueueContext } from "./context.ts"

/** What becomes of one queue's failed messages. */
export interface Retries {
  /** Gives undefined once the broker has the message back, or else when to run it here again. */
  readonly dispose: (delivery: Delivery, failure: Failure) => Effect.Effect<number | undefined>
  readonly finished: (delivery: Delivery) => void
  /** The queue is no longer ours, so nothing that ends later is a problem. */
  readonly close: () => void
}

const attemptsToReport = 5

const inPlaceDelay = (attempt: number): number => Math.min(1000 * 2 ** (attempt - 1), 30_000)

export const make = (context: QueueContext, queue: MessageQueue): Retries => {
  const { member, sendBack, unwrap } = context
  const { delivery: mode, group, ordered } = member.settings
  const label = labelOf(context, queue)
  const sendingBack = member.problems.failing("send failed messages back to", queue.brokerName)
  const blocked = member.problems.flag("HandlerStuck", `group ${group} on ${label}`)
  const isInPlace = ordered || mode === "broadcast" || isFailureTopic(context, queue)
  // The last message that had to stay here. Once it is finished, the flags have no cause.
  let kept: Delivery | undefined
  let isOpen = true

  const keep = (delivery: Delivery, failure: Failure): number => {
    const { attempt, stored } = delivery
    if (attempt >= (kept?.attempt ?? 0)) kept = delivery
    if (isOpen && attempt >= attemptsToReport) {
      blocked.raise(
        `Group ${group} has failed ${attempt} times at offset ${stored.queueOffset} of ${label}, and cannot pass it.`,
      )
    }
    return failure.delayMillis ?? inPlaceDelay(attempt)
  }

  return {
    dispose: (delivery, failure) => {
      if (isInPlace && !failure.deadLetter) return Effect.sync(() => keep(delivery, failure))
      return Effect.match(sendBack(queue, delivery.stored, failure), {
        onSuccess: () => {
          sendingBack.succeeded()
          if (failure.deadLetter) member.deadLettered(delivery, { brokerName: queue.brokerName, unwrap })
          return undefined
        },
        onFailure: (error) => {
          if (isOpen) sendingBack.failed(error)
          return keep(delivery, failure)
        },
      })
    },
    finished: (delivery) => {
      if (delivery !== kept) return
      kept = undefined
      blocked.lower()
      sendingBack.succeeded()
    },
    close: () => {
      isOpen = false
      blocked.drop()
      sendingBack.drop()
    },
  }
}
