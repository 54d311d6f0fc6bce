import * as DateTime from "effect/DateTime"

/** A point in time, in either form. */
export type Time = DateTime.DateTime | Date

/** Brokers say "never" with 0 or -1. */
export const timeOrNone = (millis: number): DateTime.Utc | undefined =>
  millis > 0 ? DateTime.makeUnsafe(millis) : undefined
