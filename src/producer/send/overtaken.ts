import type { Alarm, Background } from "../../runtime/background.ts"
import { type Place, Roster } from "../../runtime/roster.ts"

/** A batch that is in flight, and has no other broker to turn to. */
export interface Watched {
  readonly address: string
  readonly startedAt: number
  readonly dueAt: number
  readonly abandon: () => void
}

const sweepMillis = 250

/**
 * A broker whose threads are all taken can store a batch and never answer. Waiting out the whole timeout would fail the
 * send, so a batch that is overdue is given up, and tried again, if the broker has answered a request made no earlier.
 */
export class Overtaken {
  readonly #background: Background
  readonly #watched = new Roster<Watched>()
  readonly #answeredUpTo = new Map<string, number>()
  readonly #alarm: Alarm

  constructor(background: Background) {
    this.#background = background
    this.#alarm = background.alarm(() => this.#sweep())
  }

  watch(batch: Watched): Place<Watched> {
    this.#alarm.setFor(batch.dueAt)
    return this.#watched.add(batch)
  }

  /** A request has ended. `place` is there if it was watched. */
  ended(address: string, startedAt: number, wasAnswered: boolean, place: Place<Watched> | undefined): void {
    if (place !== undefined) this.#watched.remove(place)
    if (this.#watched.size === 0 || !wasAnswered) return
    this.#answeredUpTo.set(address, Math.max(this.#answeredUpTo.get(address) ?? -Infinity, startedAt))
  }

  #sweep(): void {
    const now = this.#background.now()
    for (const { abandon, address, dueAt, startedAt } of this.#watched.toArray()) {
      if (now >= dueAt && (this.#answeredUpTo.get(address) ?? -Infinity) >= startedAt) abandon()
      else this.#alarm.setFor(Math.max(dueAt, now + sweepMillis))
    }
    if (this.#watched.size === 0) this.#answeredUpTo.clear()
  }
}
