import type { Background } from "../../runtime/background.ts"
import { type Ending, Window } from "../../runtime/window.ts"

/** Something with messages to send. */
export interface Sendable {
  /** Sends what it can now. */
  readonly pump: () => void
}

interface Broker {
  readonly window: Window
  readonly waiting: Set<Sendable>
}

// A broker refuses what has waited 200 ms in its queue, so a backlog is better kept here, where it also merges.
const near = { bytes: 2 * 1024 * 1024, requests: 256 }
const maxBrokers = 1000
const worthARequest = 16
// Answers that come at once or in microtasks, as from a fake, would otherwise fill the stack or starve the event loop.
const flushesPerTurn = 16

/** Decides when each Sendable sends: once per tick, and only while its broker has room. */
export class FlowControl {
  readonly #background: Background
  readonly #brokers = new Map<string, Broker>()
  #requests = 0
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
    const isWorthIt = callers >= worthARequest || this.#requests === 0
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

  #brokerAt(address: string): Broker {
    const known = this.#brokers.get(address)
    if (known !== undefined) return known
    if (this.#brokers.size >= maxBrokers) {
      for (const [old, { window }] of this.#brokers) if (window.requests === 0) this.#brokers.delete(old)
    }
    const broker = { window: new Window(near), waiting: new Set<Sendable>() }
    this.#brokers.set(address, broker)
    return broker
  }

  /** If the broker has no room, the sendable is woken when it has. */
  hasRoom(address: string, sendable: Sendable): boolean {
    const { waiting, window } = this.#brokerAt(address)
    if (!window.hasRoom) waiting.add(sendable)
    return window.hasRoom
  }

  byteLimit(address: string): number {
    return this.#brokerAt(address).window.byteLimit
  }

  /** See `Window.transit`. */
  transit(address: string): number {
    return this.#brokerAt(address).window.transit
  }

  take(address: string, requests: number, bytes: number): void {
    this.#requests += requests
    this.#brokerAt(address).window.take(requests, bytes)
  }

  release(address: string, bytes: number, ending: Ending, startedAt: number, now: number, moved: number): void {
    const { waiting, window } = this.#brokerAt(address)
    this.#requests--
    window.release(bytes, ending, startedAt, now, moved)
    // A few at a time, or every reply would cost a pump of every waiting topic.
    let turns = window.requests === 0 ? Infinity : 2
    for (const sendable of waiting) {
      if (turns-- === 0) break
      waiting.delete(sendable)
      this.wake(sendable)
    }
  }
}
