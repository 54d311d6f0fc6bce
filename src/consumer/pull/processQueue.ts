import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import type { Origin } from "../../protocol/Received.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import type { Failure } from "../handling/failure.ts"
import type { Delivery, Job, JobQueue, Member, Outcome } from "../handling/delivery.ts"

/** What a processQueue needs from the queue that it belongs to. */
export interface ProcessQueueOwner {
  readonly origin: Origin
  readonly subscriptionOf: (stored: StoredMessage) => CheckedSubscription | undefined
  /** False while an ordered queue's lock is in doubt. */
  readonly mayRun: () => boolean
  /** Deals with a failure. It gives undefined once the broker has the message back, or else when to run it here again. */
  readonly dispose: (delivery: Delivery, failure: Failure) => Effect.Effect<number | undefined>
  readonly onFinished: (delivery: Delivery) => void
  readonly onTaken: () => void
}

class Entry implements Delivery {
  readonly processQueue: ProcessQueue
  readonly stored: StoredMessage
  readonly size: number
  attempt: number
  isRunning = false
  previous: Entry | undefined = undefined
  next: Entry | undefined = undefined

  constructor(processQueue: ProcessQueue, stored: StoredMessage, size: number, attempt: number) {
    this.processQueue = processQueue
    this.stored = stored
    this.size = size
    this.attempt = attempt
  }

  settle(outcome: Outcome): void {
    this.processQueue.settle(this, outcome)
  }
}

/**
 * One queue's unfinished messages, in a list in offset order. A message leaves it only when it is handled or safely
 * sent back, so the head is always an offset that is safe to commit. Each step takes constant time.
 */
export class ProcessQueue implements JobQueue {
  /** Where to pull next. */
  next: number
  count: number = 0
  bytes: number = 0
  /** Those of `count` and `bytes` that are in a handler. */
  runningCount: number = 0
  runningBytes: number = 0
  readonly #member: Member
  readonly #owner: ProcessQueueOwner
  /** Those that were taken before and are due again. */
  readonly #again = new Set<Entry>()
  readonly #timers = new Set<Fiber.Fiber<void>>()
  readonly #idle = Latch.makeUnsafe(false)
  #head: Entry | undefined
  #tail: Entry | undefined
  /** The first that was never taken. */
  #cursor: Entry | undefined
  #disposing = 0
  #stopped = false
  #dropped = false

  constructor(member: Member, owner: ProcessQueueOwner, start: number) {
    this.#member = member
    this.#owner = owner
    this.next = start
  }

  /** How many wait for a handler, or for the broker to take them back. Those that wait for their retry time do not. */
  get waitingCount(): number {
    return this.count - this.runningCount - this.#timers.size
  }

  /** The offset to commit. */
  get position(): number {
    return this.#head === undefined ? this.next : this.#head.stored.queueOffset
  }

  /** Its size is taken from the budget already. */
  add(stored: StoredMessage, size: number, attempt: number): void {
    const entry = new Entry(this, stored, size, attempt)
    entry.previous = this.#tail
    if (this.#tail === undefined) this.#head = entry
    else this.#tail.next = entry
    this.#tail = entry
    this.#cursor ??= entry
    this.count++
    this.bytes += size
  }

  take(): Job | undefined {
    if (this.#stopped) return undefined
    const { ordered } = this.#member.settings
    if (ordered) {
      if (this.runningCount + this.#disposing + this.#timers.size > 0 || !this.#owner.mayRun()) return undefined
      this.#again.clear()
      this.#cursor = this.#head
    }
    const first = this.#peek()
    if (first === undefined) return undefined
    const subscription = this.#owner.subscriptionOf(first.stored)
    const deliveries = [this.#start(first)]
    while (deliveries.length < (subscription?.batchSize ?? 1)) {
      const entry = this.#peek()
      if (entry === undefined || this.#owner.subscriptionOf(entry.stored) !== subscription) break
      deliveries.push(this.#start(entry))
    }
    this.#owner.onTaken()
    return { subscription, origin: this.#owner.origin, deliveries }
  }

  #peek(): Entry | undefined {
    return this.#again.size > 0 ? this.#again.values().next().value : this.#cursor
  }

  #start(entry: Entry): Entry {
    if (entry === this.#cursor) this.#cursor = entry.next
    else this.#again.delete(entry)
    entry.isRunning = true
    this.runningCount++
    this.runningBytes += entry.size
    return entry
  }

  settle(entry: Entry, outcome: Outcome): void {
    entry.isRunning = false
    this.runningCount--
    this.runningBytes -= entry.size
    if (this.#dropped) this.#member.budget.release(entry.size)
    else if (outcome === "handled") this.#finish(entry)
    else if (outcome === "returned") this.#requeue(entry)
    else this.#dispose(entry, outcome)
    this.#checkIdle()
  }

  #finish(entry: Entry): void {
    const { next, previous } = entry
    if (previous === undefined) this.#head = next
    else previous.next = next
    if (next === undefined) this.#tail = previous
    else next.previous = previous
    entry.previous = entry.next = undefined
    this.count--
    this.bytes -= entry.size
    this.#member.budget.release(entry.size)
    this.#owner.onFinished(entry)
    if (this.#member.settings.ordered) this.#member.handlers.offer(this)
  }

  #requeue(entry: Entry): void {
    this.#again.add(entry)
    this.#member.handlers.offer(this)
  }

  #dispose(entry: Entry, failure: Failure): void {
    this.#disposing++
    this.#member.background.fork(
      Effect.map(this.#owner.dispose(entry, failure), (retryIn) => {
        this.#disposing--
        if (this.#dropped) return this.#checkIdle()
        if (retryIn === undefined) this.#finish(entry)
        else this.#rest(entry, retryIn)
        this.#checkIdle()
      }),
    )
  }

  #rest(entry: Entry, millis: number): void {
    entry.attempt++
    const timer: Fiber.Fiber<void> = this.#member.background.fork(
      Effect.map(Effect.sleep(Math.max(millis, 1)), () => {
        this.#timers.delete(timer)
        this.#requeue(entry)
      }),
    )
    this.#timers.add(timer)
    this.#owner.onTaken()
  }

  #checkIdle(): void {
    if (this.#stopped && this.runningCount + this.#disposing === 0) this.#idle.openUnsafe()
  }

  /** Gives out no more, and ends once no handler is running and no message is on its way back to the broker. */
  stop(): Effect.Effect<void> {
    this.#stopped = true
    this.#checkIdle()
    return this.#idle.await
  }

  /** Forgets every message. What ends after this changes nothing, and `position` must not be used again. */
  drop(): void {
    if (this.#dropped) return
    this.#dropped = this.#stopped = true
    for (const timer of this.#timers) timer.interruptUnsafe()
    this.#again.clear()
    // Unlinked, so that one running message does not keep the others in memory.
    for (let entry = this.#head; entry !== undefined;) {
      const { next }: Entry = entry
      entry.previous = entry.next = undefined
      if (!entry.isRunning) this.#member.budget.release(entry.size)
      entry = next
    }
    this.#head = this.#tail = this.#cursor = undefined
  }
}
