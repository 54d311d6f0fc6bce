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
    const next: Array<() => void> = []
    for (const admit of this.#waiters) {
      if (this.#inside + next.length >= this.#width && !hasFailed) break
      this.#waiters.delete(admit)
      next.push(admit)
    }
    for (const admit of next) admit()
  }
}
