import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type { Alarm, Background } from "./background.ts"

/** Lets a loop sleep until it is due, or until it is told of a change. A change during its work is not missed. */
export class Wakeup {
  readonly #background: Background
  readonly #latch = Latch.makeUnsafe(false)
  #alarm: Alarm | undefined

  constructor(background: Background) {
    this.#background = background
  }

  readonly ring = (): void => void this.#latch.openUnsafe()

  /** Rings at that time of `Background.now`, unless the loop wakes earlier. */
  ringAt(time: number): void {
    if (time <= this.#background.now()) this.ring()
    else (this.#alarm ??= this.#background.alarm(this.ring)).setFor(time)
  }

  /** Waits for a ring, or at most this long. It cancels `ringAt`. */
  wait(millis: number = Infinity): Effect.Effect<void> {
    return Effect.suspend(() => {
      if (!this.#latch.isOpen() && millis < Infinity) this.ringAt(this.#background.now() + millis)
      return Effect.map(this.#latch.await, () => {
        this.#alarm?.cancel()
        this.#latch.closeUnsafe()
      })
    })
  }
}
