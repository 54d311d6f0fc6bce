import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Pull from "effect/Pull"
import * as Schedule from "effect/Schedule"
import type { CallError } from "../../model/errors.ts"
import { isQueueGone, mayHaveStored } from "../../protocol/SendRefusal.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import type { SendFailure } from "../errors.ts"
import { Settings } from "../options.ts"
import { type FailedTry, isRetryable } from "../SendPolicy.ts"
import type { PendingMessage } from "./pendingMessage.ts"
import { type PendingMessages, outOfTime } from "./pendingMessages.ts"

/** Notes a failed try of some messages, then ends each or steps its Schedule. Only the first `sent` left this process. */
export type Retry = (
  messages: ReadonlyArray<PendingMessage>,
  brokerName: string,
  cause: CallError,
  sent?: number,
) => void

/** Whether a message could move from this broker to one that it has not failed on. */
export const hasOtherBroker = (message: PendingMessage, brokerName: string): boolean => {
  if (message.sequence !== undefined) return false
  for (const name of message.sendQueue.route.peek()?.byBroker.keys() ?? []) {
    if (name !== brokerName && !message.failedBrokers.has(name)) return true
  }
  return false
}

// An ordered message that has no queue cannot keep its place while it waits for a retry.
const hasNoPlace = ({ orderedQueue, sequence }: PendingMessage): boolean =>
  sequence !== undefined && orderedQueue === undefined

export const make = Effect.fnUntraced(function* (
  pendingMessages: PendingMessages,
  onRetry: (message: PendingMessage) => void,
) {
  const settings = yield* Settings
  const { background } = yield* Supervisor
  // A Schedule's time must not jump with the wall clock.
  const epochOfStart = background.epochMillis() - background.now()

  const stepSchedule = Effect.fnUntraced(
    function* (message: PendingMessage, failed: FailedTry) {
      message.step ??= yield* Schedule.toStep(settings.retry(message.plan.mode))
      const delay = yield* message.step(epochOfStart + background.now(), failed).pipe(
        Effect.map(([, duration]) => Duration.toMillis(duration)),
        Pull.catchDone(() => Effect.undefined),
      )
      const tries = message.attempts.length
      if (delay === undefined)
        return pendingMessages.giveUp(message, tries === 1 ? "its one try failed" : `all ${tries} tries failed`)
      if (background.now() + delay >= message.deadline) return pendingMessages.giveUp(message, outOfTime(message))
      if (delay > 0) yield* Effect.sleep(delay)
      if (message.state === "Held") onRetry(message)
      message.release()
    },
    (effect, message) =>
      Effect.catchDefect(effect, (defect) => Effect.sync(() => pendingMessages.fail(message, Cause.die(defect)))),
  )

  const retry: Retry = (messages, brokerName, cause, sent = messages.length) => {
    const attempt = { address: "address" in cause ? cause.address : brokerName, cause }
    // All first, so that one that fails because of an earlier one already knows whether it may be stored.
    for (const [index, message] of messages.entries()) {
      if (message.state === "Done") continue
      message.hold()
      message.attempts = [...message.attempts.slice(-maxAttemptsKept), attempt]
      message.failedBrokers = new Set(message.failedBrokers).add(brokerName)
      message.mayBeStored ||= index < sent && mayHaveStored(cause)
      pendingMessages.startClock(message)
    }
    for (const message of messages) {
      if (message.state === "Done") continue
      // The `notDurable` option asks for its own retries.
      if (!isRetryable(cause, settings.retryCodes) && !(message.notDurable && cause._tag === "BrokerError")) {
        pendingMessages.fail(message, Cause.fail(cause as SendFailure))
      } else if (message.isInterrupted || hasNoPlace(message)) pendingMessages.giveUp(message, "its try failed")
      else
        background.fork(
          stepSchedule(message, {
            ...attempt,
            brokerName,
            hasOtherBroker: !isQueueGone(cause) && hasOtherBroker(message, brokerName),
          }),
        )
    }
  }
  return retry
})

// A user's Schedule may go on for ever.
const maxAttemptsKept = 99
