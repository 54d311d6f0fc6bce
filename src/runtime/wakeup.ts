import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"

/** Lets a periodic job sleep until it is due or someone has news. News that comes while it works is not missed. */
export interface Wakeup {
  readonly ring: () => void
  readonly wait: (millis: number) => Effect.Effect<void>
}

export const make = (): Wakeup => {
  const latch = Latch.makeUnsafe(false)
  return {
    ring: () => void latch.openUnsafe(),
    wait: (millis) =>
      Effect.andThen(
        Effect.timeoutOption(latch.await, millis),
        Effect.sync(() => void latch.closeUnsafe()),
      ),
  }
}
