import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import type { Origin } from "../../protocol/Received.ts"
import { sizeOf, type StoredMessage } from "../../protocol/StoredMessage.ts"
import type { Background } from "../../runtime/background.ts"
import type { ByteBudget } from "../../runtime/byteBudget.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import type { Delivery, Job, JobQueue, Outcome } from "../handling/delivery.ts"
import type { Failure } from "../handling/failure.ts"
import type { Runner } from "../handling/runner.ts"
import type { Retries } from "./retries.ts"

/** What the process queues of one consumer share. */
export interface Shared {
  readonly ordered: boolean
  readonly background: Background
  readonly budget: ByteBudget
  readonly runner: Runner
  /** How many bytes may wait in one queue, so that a stalled one leaves room for the others. */
  readonly share: () => number
}

/** What a process queue needs to know of its own queue. */
export interface Owner {
  readonly origin: Origin
  /** How many messages may wait for a handler before pulling pauses. */
  readonly prefetch: number
  subscriptionOf(stored: StoredMessage): CheckedSubscription | undefined
  makeRetries(): Retries
  attemptOf(stored: StoredMessage): number
  /** False while an ordered queue's lock is in doubt. */
  mayRun(): boolean
  /** The offset to commit may have changed. */
  onProgress(isCaughtUp: boolean): void
}

class Entry implements Delivery {
  readonly processQueue: ProcessQueue
  readonly size: number
  stored: StoredMessage
  attempt: number
  hasWaited = false
  isRunning = false
  /** While it waits for its retry time. */
  timer: Fiber.Fiber<void> | undefined = undefined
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
  /** Where to pull next, and the queue's end at the last pull. */
  next: number
  max: number = 0
  count: number = 0
  bytes: number = 0
  /** The size of the last message that was pulled. */
  lastSize: number = 1024
  readonly #shared: Shared
  readonly #owner: Owner
  /** Those that were taken before and are due again. */
  readonly #again = new Set<Entry>()
  // These three are made when first needed, since most queues of a large consumer are idle.
  #room: Latch.Latch | undefined
  #idle: Latch.Latch | undefined
  #retries: Retries | undefined
  #head: Entry | undefined
  #tail: Entry | undefined
  /** The first that was never taken. */
  #cursor: Entry | undefined
  /** How many are in a handler, on their way back to the broker, and waiting for their retry time. */
  #running = 0
  #sendingBack = 0
  #delayed = 0
  #runningBytes = 0
  #state: "open" | "stopped" | "dropped" = "open"

  constructor(shared: Shared, owner: Owner, start: number) {
    this.#shared = shared
    this.#owner = owner
    this.next = start
  }

  /** The offset to commit. Undefined once it is dropped. */
  get position(): number | undefined {
    return this.#state === "dropped" ? undefined : (this.#head?.stored.queueOffset ?? this.next)
  }

  /** Waits until it is time to pull. */
  awaitRoom(): Effect.Effect<void> {
    if (this.#hasRoom()) return Effect.void
    this.#room ??= Latch.makeUnsafe()
    this.#room.closeUnsafe()
    return this.#room.await
  }

  /**
   * Keeps as many pulled messages as there is room for. The rest will be pulled again. The first gets in if it fits in
   * `reserved` bytes of the budget. Returns false if it was the budget that had no room.
   */
  add(messages: ReadonlyArray<StoredMessage>, next: number, max: number, reserved: number): boolean {
    if (this.#state === "dropped") return true
    const { budget, runner } = this.#shared
    const before = this.next
    let hasBudget = true
    this.next = next
    this.max = max
    for (const stored of messages) {
      const size = (this.lastSize = sizeOf(stored))
      const isInShare = this.#isInShare(size)
      if (isInShare && size <= reserved && stored === messages[0]) budget.force(size)
      else if (!isInShare || !(hasBudget = budget.tryTake(size))) {
        this.next = stored.queueOffset
        break
      }
      this.#append(new Entry(this, stored, size, this.#owner.attemptOf(stored)))
    }
    if (this.next !== before) this.#owner.onProgress(this.count === 0 && this.next >= max)
    if (this.count > 0) runner.offer(this)
    return hasBudget
  }

  #append(entry: Entry): void {
    entry.previous = this.#tail
    if (this.#tail === undefined) this.#head = entry
    else this.#tail.next = entry
    this.#tail = entry
    this.#cursor ??= entry
    this.count++
    this.bytes += entry.size
  }

  /** Whether this many more bytes may wait here. One message always may. */
  #isInShare(size: number): boolean {
    return this.count === this.#running || this.bytes - this.#runningBytes + size <= this.#shared.share()
  }

  // A pull brings up to half a share. Messages that wait for their retry time must not stop the others.
  #hasRoom(): boolean {
    const waiting = this.count - this.#running - this.#delayed
    const wanted = waiting === 0 ? this.lastSize : Math.max(this.lastSize, this.#shared.share() / 2)
    return waiting < this.#owner.prefetch && this.#isInShare(wanted)
  }

  #notifyWaiters(): void {
    if (this.#state !== "open") {
      if (this.#running + this.#sendingBack === 0) this.#idle?.openUnsafe()
    } else if (this.#room?.isOpen() === false && this.#hasRoom()) this.#room.openUnsafe()
  }

  take(): Job | undefined {
    if (this.#state !== "open") return undefined
    if (this.#shared.ordered) {
      if (this.#running + this.#sendingBack + this.#delayed > 0 || !this.#owner.mayRun()) return undefined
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
    this.#notifyWaiters()
    return { subscription, origin: this.#owner.origin, deliveries }
  }

  #peek(): Entry | undefined {
    return this.#again.size > 0 ? this.#again.values().next().value : this.#cursor
  }

  #start(entry: Entry): Entry {
    if (entry === this.#cursor) this.#cursor = entry.next
    else this.#again.delete(entry)
    entry.isRunning = true
    this.#running++
    this.#runningBytes += entry.size
    return entry
  }

  settle(entry: Entry, outcome: Outcome): void {
    entry.isRunning = false
    this.#running--
    this.#runningBytes -= entry.size
    if (this.#state === "dropped") this.#shared.budget.release(entry.size)
    else if (outcome === "handled") this.#finish(entry)
    else if (outcome === "returned") this.#requeue(entry)
    else this.#fail(entry, outcome)
    this.#notifyWaiters()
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
    this.#shared.budget.release(entry.size)
    this.#owner.onProgress(this.count === 0 && this.next >= this.max)
    this.#retries?.finished(entry)
    if (this.#shared.ordered) this.#shared.runner.offer(this)
  }

  #requeue(entry: Entry): void {
    this.#again.add(entry)
    this.#shared.runner.offer(this)
  }

  #fail(entry: Entry, failure: Failure): void {
    this.#sendingBack++
    this.#shared.background.fork(
      Effect.map((this.#retries ??= this.#owner.makeRetries()).failed(entry, failure), (retryIn) => {
        this.#sendingBack--
        if (this.#state !== "dropped") {
          if (retryIn === undefined) this.#finish(entry)
          else this.#retryLater(entry, retryIn, failure)
        }
        this.#notifyWaiters()
      }),
    )
  }

  #retryLater(entry: Entry, millis: number, { isOnlyWaiting }: Failure): void {
    if (isOnlyWaiting) entry.hasWaited = true
    else entry.attempt++
    this.#delayed++
    entry.timer = this.#shared.background.fork(
      Effect.map(Effect.sleep(Math.max(millis, 1)), () => {
        entry.timer = undefined
        this.#delayed--
        this.#requeue(entry)
      }),
    )
  }

  /** Starts no more handlers. The result waits until none is running and no message is on its way to the broker. */
  stop(): Effect.Effect<void> {
    if (this.#state === "open") this.#state = "stopped"
    this.#idle ??= Latch.makeUnsafe()
    this.#notifyWaiters()
    return this.#idle.await
  }

  /** Forgets every message. Pulls and handlers that end after this change nothing. */
  drop(): void {
    this.#state = "dropped"
    this.#retries?.close()
    this.#again.clear()
    let entry = this.#head
    this.#head = this.#tail = this.#cursor = undefined
    // Unlinked, so that one running message does not keep the others in memory.
    while (entry !== undefined) {
      const { next }: Entry = entry
      entry.previous = entry.next = undefined
      entry.timer?.interruptUnsafe()
      if (!entry.isRunning) this.#shared.budget.release(entry.size)
      entry = next
    }
  }
}
