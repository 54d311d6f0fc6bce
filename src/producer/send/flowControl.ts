import type { Background } from "../../runtime/background.ts"

/** Something with messages to send. */
export interface Sendable {
  /** Sends what it can now. */
  readonly pump: () => void
}

/** What one producer has in flight to one broker. */
interface Window {
  requests: number
  bytes: number
  readonly waiting: Set<Sendable>
}

// A broker refuses what has waited 200 ms in its queue, so a backlog is better kept here, where it also merges.
const maxRequests = 256
const maxBytes = 2 * 1024 * 1024
const worthARequest = 16
// Answers that come at once or in microtasks, as from a fake, would otherwise fill the stack or starve the event loop.
const flushesPerTurn = 16

/** Decides when each Sendable sends: once per tick, and only while its broker has room. */
export class FlowControl {
  readonly #background: Background
  readonly #windows = new Map<string, Window>()
  #due = new Set<Sendable>()
  #isTurnDue = false
  #flushes = 0

  constructor(background: Background) {
    this.#background = background
  }

  /** Pumps a sendable after the fibers that are runnable now have had their turn to add to it. */
  wake(sendable: Sendable): void {
    if (!this.#isTurnDue) this.#background.soon(this.#turn)
    this.#isTurnDue = true
    this.#due.add(sendable)
  }

  /**
   * A reply has let this many callers send again. Send now if they fill a request or nothing is in flight, so
   * that the broker works on them while the other replies are read.
   */
  flushNow(callers: number): void {
    const isWorthIt = callers >= worthARequest || this.#windows.size === 0
    if (isWorthIt && this.#due.size > 0 && this.#flushes++ < flushesPerTurn) this.#pumpDue()
  }

  readonly #turn = (): void => {
    this.#isTurnDue = false
    this.#flushes = 0
    this.#pumpDue()
  }

  #pumpDue(): void {
    const due = this.#due
    this.#due = new Set()
    for (const sendable of due) sendable.pump()
  }

  /** If the broker has no room, the sendable is woken when it has. */
  hasRoom(address: string, sendable: Sendable): boolean {
    const window = this.#windows.get(address)
    if (window === undefined || (window.requests < maxRequests && window.bytes < maxBytes)) return true
    window.waiting.add(sendable)
    return false
  }

  take(address: string, requests: number, bytes: number): void {
    const window = this.#windows.get(address)
    if (window === undefined) return void this.#windows.set(address, { requests, bytes, waiting: new Set() })
    window.requests += requests
    window.bytes += bytes
  }

  release(address: string, bytes: number): void {
    const window = this.#windows.get(address)
    if (window === undefined) return
    window.requests--
    window.bytes -= bytes
    // A few at a time, or every reply would cost a pump of every waiting topic.
    let turns = window.requests === 0 ? Infinity : 2
    for (const sendable of window.waiting) {
      if (turns-- === 0) break
      window.waiting.delete(sendable)
      this.wake(sendable)
    }
    if (window.requests === 0) this.#windows.delete(address)
  }
}
