import { Clock, Effect } from "effect"

/** Runs an effect on a machine whose wall clock is this many milliseconds off. Its monotonic clock is right. */
export const withWallClock =
  (offset: () => number) =>
  <A, E, R>(effect: Effect.Effect<A, E, R>) =>
    Effect.flatMap(Clock.Clock, (clock) => {
      const millis = () => clock.currentTimeMillisUnsafe() + offset()
      const nanos = () => BigInt(millis()) * 1_000_000n
      return Effect.provideService(effect, Clock.Clock, {
        // A TestClock's own methods.
        ...Object.fromEntries(Object.entries(clock)),
        currentTimeMillisUnsafe: millis,
        currentTimeMillis: Effect.sync(millis),
        currentTimeNanosUnsafe: nanos,
        currentTimeNanos: Effect.sync(nanos),
        monotonicTimeNanosUnsafe: () => clock.monotonicTimeNanosUnsafe(),
        monotonicTimeNanos: clock.monotonicTimeNanos,
        sleep: (duration) => clock.sleep(duration),
      })
    })
