import * as DateTime from "effect/DateTime"
import * as Effect from "effect/Effect"
import { InvalidConfigError } from "../model/errors.ts"

/** A point in time, in either form. */
export type Time = DateTime.DateTime | Date

/** Never below 0, which brokers would read as "the end". */
export const millisOf = (field: string, time: Time): Effect.Effect<number, InvalidConfigError> => {
  const millis = time instanceof Date ? time.getTime() : DateTime.isDateTime(time) ? DateTime.toEpochMillis(time) : NaN
  return Number.isNaN(millis)
    ? Effect.fail(new InvalidConfigError({ field, reason: "it must be a DateTime or a valid Date" }))
    : Effect.succeed(Math.max(millis, 0))
}

/** Brokers say "never" with 0 or -1. */
export const timeOrNone = (millis: number): DateTime.Utc | undefined =>
  millis > 0 ? DateTime.makeUnsafe(millis) : undefined
