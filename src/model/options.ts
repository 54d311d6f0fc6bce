import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import { InvalidConfigError } from "./errors.ts"

/** Refuses an option. */
export const invalid = (field: string, reason: string): Effect.Effect<never, InvalidConfigError> =>
  Effect.fail(new InvalidConfigError({ field, reason }))

/** A positive, finite duration option in milliseconds. */
export const millisOption = (field: string, input: Duration.Input): Effect.Effect<number, InvalidConfigError> => {
  const millis = Option.match(Duration.fromInput(input), { onNone: () => NaN, onSome: Duration.toMillis })
  return millis > 0 && Number.isFinite(millis)
    ? Effect.succeed(millis)
    : Effect.fail(new InvalidConfigError({ field, reason: `it must be a positive duration, such as "3 seconds"` }))
}

/** A whole-number option within bounds. */
export const integerOption = (
  field: string,
  value: number,
  min: number = 1,
  max: number = Number.MAX_SAFE_INTEGER,
): Effect.Effect<number, InvalidConfigError> => {
  if (Number.isInteger(value) && value >= min && value <= max) return Effect.succeed(value)
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`
  return Effect.fail(new InvalidConfigError({ field, reason: `it must be a whole number ${range}, not ${value}` }))
}

/** An option that is one of a few words. */
export const choiceOption = <A extends string>(
  field: string,
  value: A,
  choices: ReadonlyArray<A>,
): Effect.Effect<A, InvalidConfigError> =>
  choices.includes(value)
    ? Effect.succeed(value)
    : Effect.fail(
        new InvalidConfigError({
          field,
          reason: `it must be one of ${choices.join(", ")}, not ${JSON.stringify(value)}`,
        }),
      )
