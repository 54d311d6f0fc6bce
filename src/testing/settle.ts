import type * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import type { TestClock } from "effect/testing/TestClock"
import type { World } from "./server/world.ts"

// A client takes a handful of turns to get from a reply to its next request.
const quietTurns = 50
// Traffic that never stops must not hang the test.
const maxTurns = 100_000

/** Lets other fibers run until the cluster has been quiet for a while. It takes no time on the clock. */
export const settle = Effect.fnUntraced(function* ({ watchers }: World) {
  let quiet = 0
  const watch = (): void => void (quiet = 0)
  yield* Effect.acquireRelease(
    Effect.sync(() => watchers.add(watch)),
    () => Effect.sync(() => watchers.delete(watch)),
  )
  for (let turn = 0; turn < maxTurns && quiet++ < quietTurns; turn++) yield* Effect.yieldNow
}, Effect.scoped)

const isTestClock = (clock: Clock.Clock): clock is TestClock => "adjust" in clock

/**
 * A TestClock waits for the work that its own wake-ups start, but not for work that is under way when it is moved: a
 * request in flight would time out. This one lets that work finish first. Any other clock is left as it is.
 */
export const settling = (
  clock: Clock.Clock,
  around: (move: Effect.Effect<void>) => Effect.Effect<void>,
): Clock.Clock => {
  if (!isTestClock(clock)) return clock
  const patient: TestClock = {
    ...clock,
    adjust: (duration) => around(clock.adjust(duration)),
    setTime: (timestamp) => around(clock.setTime(timestamp)),
  }
  return patient
}
