import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type { SendFailure } from "../errors.ts"

interface Entry {
  readonly cause: Cause.Cause<SendFailure>
  /** How many failures it stands for. */
  count: number
}

// Past this, the last entry stands for the rest too.
const maxEntries = 1000

// Handlers by tag see the first reason, which must not be a stored message while a lost one hides behind it.
const isStored = (reason: Cause.Reason<SendFailure>): number =>
  Number(Cause.isFailReason(reason) && reason.error._tag === "NotDurableError")

/** The failures of async sends that nobody has looked at. */
export class UnseenFailures {
  readonly #entries = new Set<Entry>()
  #overflow: Entry | undefined

  /** Gives the function to call, once, if somebody does look. */
  add(cause: Cause.Cause<SendFailure>): () => void {
    if (this.#overflow?.count === 0) this.#overflow = undefined
    const entry = this.#entries.size < maxEntries ? { cause, count: 0 } : (this.#overflow ??= { cause, count: 0 })
    entry.count++
    this.#entries.add(entry)
    return () => {
      if (--entry.count === 0) this.#entries.delete(entry)
    }
  }

  /** Fails with one reason for each, and forgets them. */
  take(): Effect.Effect<void, SendFailure> {
    const reasons = [...this.#entries].flatMap(({ cause }) => cause.reasons)
    this.#entries.clear()
    this.#overflow = undefined
    if (reasons.length === 0) return Effect.void
    return Effect.failCause(Cause.fromReasons(reasons.toSorted((a, b) => isStored(a) - isStored(b))))
  }
}
