import * as Effect from "effect/Effect"
import { setTimeout } from "node:timers/promises"

// Node fires a longer timer at once.
const longestTimer = 2 ** 31 - 1

/**
 * Gives a step of closing a deadline, and tells whether the step finished. The deadline runs on the wall clock as well
 * as on Effect's, because nobody moves a TestClock while a test's scope closes.
 */
export const finishWithin = <E, R>(
  millis: number,
  step: Effect.Effect<unknown, E, R>,
): Effect.Effect<boolean, E, R> => {
  const wallClock = Effect.promise((signal) => setTimeout(Math.min(millis, longestTimer), false, { signal }))
  const deadline = Effect.raceFirst(Effect.as(Effect.sleep(millis), false), wallClock)
  return Effect.raceFirst(Effect.as(step, true), deadline)
}
