import * as Effect from "effect/Effect"
import type { StoredMessage } from "../protocol/StoredMessage.ts"

// About what a stored message's fixed fields and our objects for it take.
const overhead = 256

/** What a message counts for. */
export const sizeOf = (message: StoredMessage): number => message.body.length + message.properties.length + overhead

interface Waiter {
  readonly bytes: number
  readonly grant: () => void
}

/** One consumer's bytes in memory, first come first served. A message larger than the whole limit is let in alone. */
export class Budget {
  readonly limit: number
  used: number = 0
  readonly #waiters = new Set<Waiter>()

  constructor(limit: number) {
    this.limit = limit
  }

  #fits(bytes: number): boolean {
    return this.used + bytes <= this.limit || this.used === 0
  }

  tryTake(bytes: number): boolean {
    if (this.#waiters.size > 0 || !this.#fits(bytes)) return false
    this.used += bytes
    return true
  }

  /** Waits for room. `onTaken` runs in the step that takes it, so that an interruption cannot leak it. */
  take(bytes: number, onTaken: () => void): Effect.Effect<void> {
    return Effect.callback((resume) => {
      const grant = (): void => {
        onTaken()
        resume(Effect.void)
      }
      const waiter = { bytes, grant }
      this.#waiters.add(waiter)
      this.release(0)
      return Effect.sync(() => {
        this.#waiters.delete(waiter)
        this.release(0)
      })
    })
  }

  release(bytes: number): void {
    this.used -= bytes
    if (this.#waiters.size === 0) return
    for (const waiter of this.#waiters) {
      if (!this.#fits(waiter.bytes)) return
      this.#waiters.delete(waiter)
      this.used += waiter.bytes
      waiter.grant()
    }
  }
}
