import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Random from "effect/Random"
import * as Schedule from "effect/Schedule"
import type { Attempt, CallError } from "../model/errors.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import { isBusy, isPermanent, isQueueGone } from "../protocol/SendRefusal.ts"

/** Whether the caller waits for the broker, collects the outcome later, or wants none. */
export type CommunicationMode = "Sync" | "Async" | "Oneway"

/** The input of a retry Schedule. */
export interface FailedTry extends Attempt {
  readonly brokerName: string
  /** Whether the next try can go to a broker that this message has not failed on. */
  readonly hasOtherBroker: boolean
}

/** When, and whether, a message is tried again. Each message steps its own. */
export type RetrySchedule = Schedule.Schedule<unknown, FailedTry>

/** The refusals that are worth another try. */
export const retryCodes: ReadonlyArray<number> = [
  ResponseCode.SystemError,
  ResponseCode.SystemBusy,
  ResponseCode.ServiceNotAvailable,
  ResponseCode.NoPermission,
  ResponseCode.TopicNotExist,
  ResponseCode.NoBuyerId,
  ResponseCode.NotInCurrentUnit,
  ResponseCode.FlowControl,
  ResponseCode.GoAway,
]

/**
 * Whether a failed try goes to the Schedule at all. Lost connections and timeouts do, and so do refusals with one of
 * `codes`. A denial, a closed client, and a refusal of the message's size or name do not.
 */
export const isRetryable = (error: CallError, codes: ReadonlyArray<number> = retryCodes): boolean =>
  error._tag === "BrokerError"
    ? // RocketMQ 4 refuses a queue that was removed with code 1, and 5 with a code for any bad argument.
      (codes.includes(error.code) || (isQueueGone(error) && codes.includes(ResponseCode.SystemError))) &&
      !isPermanent(error)
    : error._tag !== "AccessDeniedError" && error._tag !== "ClientClosedError"

export { isBusy }

/**
 * Three tries for Sync and Async, and one for Oneway. Another broker is tried at once; going back to one that has
 * failed waits 250 ms before a second try and 500 ms before a third. A try that a busy broker did not run is not one of
 * the three: the next waits up to 50 ms, doubling to a second. No try starts after the send's `timeout`.
 */
export const schedule = (mode: CommunicationMode): RetrySchedule =>
  Schedule.fromStep(
    Effect.sync(() => {
      const count = { failed: 0, busy: 0 }
      return (_now: number, { cause, hasOtherBroker }: FailedTry) => {
        const wasBusy = isBusy(cause)
        const tries = wasBusy ? ++count.busy : ++count.failed
        if (mode === "Oneway" || count.failed >= 3) return Cause.done(tries)
        const pause = wasBusy ? Random.nextBetween(0.5, 1) : Effect.succeed(1)
        const longest = hasOtherBroker ? 0 : wasBusy ? Math.min(25 * 2 ** tries, 1000) : tries * 250
        return Effect.map(pause, (share): [number, Duration.Duration] => [
          tries,
          Duration.millis(Math.round(share * longest)),
        ])
      }
    }),
  )
