import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"

/**
 * Lets a few requests to one broker run at once, first come first served. A failure lets in all that wait, so that they
 * meet a broken broker together rather than a few at each timeout.
 */
export class Gate {
  readonly #width: number
  readonly #waiters = new Set<() => void>()
  #inside = 0
  #isAdmitting = false
  /** How many waiters may pass whatever the width, since a request has failed. */
  #freed = 0

  constructor(width: number) {
    this.#width = width
  }

  pass<A, E>(request: () => Effect.Effect<A, E>): Effect.Effect<A, E> {
    return Effect.suspend(() => {
      let isInside = false
      let admit: (() => void) | undefined
      const turn = Effect.callback<void>((resume) => {
        admit = () => {
          isInside = true
          this.#inside++
          resume(Effect.void)
        }
        if (this.#inside < this.#width && this.#waiters.size === 0) admit()
        else this.#waiters.add(admit)
      })
      return Effect.onExit(Effect.flatMap(turn, request), (exit) =>
        Effect.sync(() => {
          if (isInside) this.#leave(Exit.hasFails(exit))
          else if (admit !== undefined) this.#waiters.delete(admit)
        }),
      )
    })
  }

  #leave(hasFailed: boolean): void {
    this.#inside--
    if (hasFailed) this.#freed = this.#waiters.size
    // A request can end within its admission.
    if (this.#isAdmitting) return
    this.#isAdmitting = true
    for (const admit of this.#waiters) {
      if (this.#freed-- <= 0 && this.#inside >= this.#width) break
      this.#waiters.delete(admit)
      admit()
    }
    this.#freed = 0
    this.#isAdmitting = false
  }
}
