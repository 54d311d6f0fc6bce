import * as Clock from "effect/Clock"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"

/**
 * The clock of routine work: heartbeats, long polls and route lookups, in the fake and in its clients. A day of that is
 * 160,000 requests. So while a TestClock runs on with nothing happening, this one stands still.
 */
export interface IdleClock {
  readonly clock: Clock.Clock
  /** `clock` in place of the TestClock that it follows. Any other stays. */
  readonly standsInFor: (other: Clock.Clock) => Clock.Clock
  /** Runs one move of a TestClock. */
  readonly during: (move: Effect.Effect<void>) => Effect.Effect<void>
  /** Something has happened, so routine work goes on. */
  readonly wake: () => void
  /** A request has come. If it stands still, it goes on for long enough to serve that. */
  readonly resume: () => void
  /** After a fault, routine work is no longer routine. */
  readonly keepAwake: () => void
}

// Longer than a broker or a NameServer remembers anyone.
const calmMillis = 3 * 60_000
const requestMillis = 2000

export const make: Effect.Effect<IdleClock> = Effect.map(Clock.Clock, (base) => {
  const running = Latch.makeUnsafe(true)
  let stoodNanos = 0n
  let standsSince: bigint | undefined
  /** Undefined between the moves of a TestClock. */
  let standsFrom: bigint | undefined
  let mayStand = true

  const nanos = (): bigint => (standsSince ?? base.monotonicTimeNanosUnsafe()) - stoodNanos

  const runFor = (millis: number): void => {
    const now = base.monotonicTimeNanosUnsafe()
    if (standsFrom !== undefined) standsFrom = now + BigInt(millis) * 1_000_000n
    stoodNanos += now - (standsSince ?? now)
    standsSince = undefined
    running.openUnsafe()
  }
  const wake = (): void => runFor(calmMillis)
  const resume = (): void => (standsSince === undefined ? undefined : runFor(requestMillis))

  const sleepUntil = (end: bigint): Effect.Effect<void> =>
    Effect.suspend(() => {
      const now = base.monotonicTimeNanosUnsafe()
      if (mayStand && standsFrom !== undefined && now >= standsFrom) {
        standsSince ??= now
        running.closeUnsafe()
        return Effect.andThen(running.await, sleepUntil(end))
      }
      return nanos() >= end ? Effect.void : Effect.andThen(base.sleep(Duration.nanos(end - nanos())), sleepUntil(end))
    })

  const clock: Clock.Clock = {
    currentTimeMillis: base.currentTimeMillis,
    currentTimeNanos: base.currentTimeNanos,
    currentTimeMillisUnsafe: () => base.currentTimeMillisUnsafe(),
    currentTimeNanosUnsafe: () => base.currentTimeNanosUnsafe(),
    monotonicTimeNanosUnsafe: nanos,
    monotonicTimeNanos: Effect.sync(nanos),
    sleep: (duration) =>
      Duration.isFinite(duration) && Duration.toMillis(duration) > 0
        ? Effect.suspend(() => sleepUntil(nanos() + Duration.toNanosUnsafe(duration)))
        : base.sleep(duration),
  }

  return {
    clock: "adjust" in base ? clock : base,
    standsInFor: (other) =>
      "adjust" in base &&
      other.monotonicTimeNanosUnsafe === base.monotonicTimeNanosUnsafe &&
      other.currentTimeMillisUnsafe === base.currentTimeMillisUnsafe
        ? clock
        : other,
    wake,
    resume,
    keepAwake: () => {
      mayStand = false
      resume()
    },
    during: (move) =>
      Effect.suspend(() => {
        standsFrom = 0n
        wake()
        return Effect.ensuring(
          move,
          Effect.sync(() => {
            standsFrom = undefined
            resume()
          }),
        )
      }),
  }
})
