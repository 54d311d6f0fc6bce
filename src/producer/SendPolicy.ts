import * as Effect from "effect/Effect"
import * as Schedule from "effect/Schedule"
import type { Attempt } from "../model/errors.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"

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
  ResponseCode.GoAway,
]

/**
 * Three tries for Sync and Async, and one for Oneway. Another broker is tried at once; going back to one that has
 * failed waits 250 ms before a second try and 500 ms before a third.
 */
export const schedule = (mode: CommunicationMode): RetrySchedule =>
  Schedule.recurs(mode === "Oneway" ? 0 : 2).pipe(
    Schedule.setInputType<FailedTry>(),
    Schedule.addDelay(({ attempt, input }) => Effect.succeed(input.hasOtherBroker ? 0 : attempt * 250)),
  )
