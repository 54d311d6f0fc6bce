import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import type { Origin } from "../../protocol/Received.ts"
import { sizeOf, type StoredMessage } from "../../protocol/StoredMessage.ts"
import type { Background } from "../../runtime/background.ts"
import type { ByteBudget } from "../../runtime/byteBudget.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import type { Delivery, Outcome } from "../handling/delivery.ts"
import type { Failure } from "../handling/failure.ts"
import { Sequences, Unordered, type Waiting } from "../handling/jobQueues.ts"
import type { Runner } from "../handling/runner.ts"
import { KeyOrder, type Owner as KeyOrderOwner } from "./keyOrder.ts"
import type { Retries } from "./retries.ts"

/** What the process queues of one consumer share. */
export interface Shared {
  readonly ordered: boolean | "key"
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
  /** See `JobQueue.topic`. */
  topicOf(stored: StoredMessage): string
  makeRetries(): Retries
  attemptOf(stored: StoredMessage): number
  /** False while an ordered queue's lock is in doubt. */
  mayRun(): boolean
  /** The offset to commit may have changed. */
  onProgress(isCaughtUp: boolean): void
}

const none: ReadonlyArray<never> = []

class Entry implements Delivery {
  readonly holder: ProcessQueue
  readonly waiting: Waiting<Entry>
  readonly size: number
  readonly arrivedAt: number
  stored: StoredMessage
  attempt: number
  key: string | undefined | null = undefined
  hasWaited = false
  isRunning = false
  /** While it waits for its retry time. */
  timer: Fiber.Fiber<void> | undefined = undefined
  previous: Entry | undefined = undefined
  next: Entry | undefined = undefined

  constructor(holder: ProcessQueue, waiting: Waiting<Entry>, stored: StoredMessage, attempt: number, now: number) {
    this.holder = holder
    this.waiting = waiting
    this.stored = stored
    this.size = sizeOf(stored)
    this.attempt = attempt
    this.arrivedAt = now
  }

  get position(): number {
    return this.stored.queueOffset
  }

  settle(outcome: Outcome): void {
    this.holder.settle(this, outcome)
  }
}

/**
 * One queue's unfinished messages, in a list in offset order. A message leaves it only when it is handled or safely
 * sent back, so the head is always an offset that is safe to commit. Each step takes constant time.
 */
export class ProcessQueue implements KeyOrderOwner {
  /** Where to pull next, and the queue's end at the last pull. */
  next: number
  max: number = 0
  /** The queue's end when it was last asked for, while there was no room to pull. */
  end: number = 0
  count: number = 0
  bytes: number = 0
  /** The size of the last message that was pulled. */
  lastSize: number = 1024
  readonly #shared: Shared
  readonly #owner: Owner
  /** One for each topic. Only the group's retry topic has several. */
  #waiting: ReadonlyArray<Waiting<Entry>> = none
  // These three are made when first needed, since most queues of a large consumer are idle.
  #room: Latch.Latch | undefined
  #idle: Latch.Latch | undefined
  #retries: Retries | undefined
  #head: Entry | undefined
  #tail: Entry | undefined
  /** How many are in a handler, on their way back to the broker, and waiting for their retry time. */
  #running = 0
  #sendingBack = 0
  #delayed = 0
  #runningBytes = 0
  #state: "open" | "finishing" | "stopped" | "dropped" = "open"

  constructor(shared: Shared, owner: Owner, start: number) {
    this.#shared = shared
    this.#owner = owner
    this.next = start
  }

  /** The offset to commit. Undefined once it is dropped. */
  get position(): number | undefined {
    return this.#state === "dropped" ? undefined : (this.#head?.stored.queueOffset ?? this.next)
  }

  /** When the oldest unfinished message was stored, by the broker's clock. */
  get oldestStoredAt(): number | undefined {
    return this.#head?.stored.storeTimestamp
  }

  get origin(): Origin {
    return this.#owner.origin
  }

  subscriptionOf(stored: StoredMessage): CheckedSubscription | undefined {
    return this.#owner.subscriptionOf(stored)
  }

  mayRun(): boolean {
    return (this.#state === "open" || this.#state === "finishing") && this.#owner.mayRun()
  }

  isFull(): boolean {
    return !this.#hasRoom() || this.#shared.budget.hasWaiters
  }

  /** Tells the runner that messages may be able to start. */
  offer(): void {
    for (const waiting of this.#waiting) this.#shared.runner.offer(waiting)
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
    const { background, budget } = this.#shared
    const now = background.now()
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
      this.#append(new Entry(this, this.#waitingFor(stored), stored, this.#owner.attemptOf(stored), now))
    }
    if (this.next !== before) this.#owner.onProgress(this.count === 0 && this.next >= max)
    if (this.count > 0) this.offer()
    return hasBudget
  }

  #waitingFor(stored: StoredMessage): Waiting<Entry> {
    const topic = this.#owner.topicOf(stored)
    for (const waiting of this.#waiting) if (waiting.topic === topic) return waiting
    const { background, ordered } = this.#shared
    const added: Waiting<Entry> =
      ordered === "key"
        ? new KeyOrder(this, topic, background)
        : ordered
          ? new Sequences(this, topic)
          : new Unordered(this, topic)
    this.#waiting = [...this.#waiting, added]
    return added
  }

  #append(entry: Entry): void {
    entry.previous = this.#tail
    if (this.#tail === undefined) this.#head = entry
    else this.#tail.next = entry
    this.#tail = entry
    entry.waiting.add(entry)
    this.count++
    this.bytes += entry.size
  }

  /** Whether this many more bytes may wait here. One message always may. */
  #isInShare(size: number): boolean {
    return this.count === this.#running || this.bytes - this.#runningBytes + size <= this.#shared.share()
  }

  // A pull brings up to half a share. Messages that wait for their key or their retry time must not stop the others.
  #hasRoom(): boolean {
    let waiting = this.count - this.#running - this.#delayed
    for (const { parked } of this.#waiting) waiting -= parked
    const wanted = waiting === 0 ? this.lastSize : Math.max(this.lastSize, this.#shared.share() / 2)
    return waiting < this.#owner.prefetch && this.#isInShare(wanted)
  }

  notifyWaiters(): void {
    if (this.#state !== "open") {
      const isFinishing = this.#state === "finishing" && this.#waiting.some(({ size }) => size > 0)
      if (this.#running + this.#sendingBack === 0 && !isFinishing) this.#idle?.openUnsafe()
    } else if (this.#room?.isOpen() === false && this.#hasRoom()) this.#room.openUnsafe()
  }

  started(deliveries: ReadonlyArray<Delivery>): void {
    for (const entry of deliveries as ReadonlyArray<Entry>) {
      entry.isRunning = true
      this.#runningBytes += entry.size
    }
    this.#running += deliveries.length
    this.notifyWaiters()
  }

  settle(entry: Entry, outcome: Outcome): void {
    entry.isRunning = false
    this.#running--
    this.#runningBytes -= entry.size
    if (this.#state === "dropped") this.#shared.budget.release(entry.size)
    else if (outcome === "handled") this.#finish(entry)
    else if (outcome === "returned") this.#requeue(entry)
    else this.#fail(entry, outcome)
    this.notifyWaiters()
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
    entry.waiting.finished(entry)
    if (this.#shared.ordered) this.offer()
  }

  #requeue(entry: Entry): void {
    entry.waiting.again(entry)
    this.offer()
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
        this.notifyWaiters()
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

  /** For `ordered: "key"`: starts only what lies below the highest started offset. The result waits until that has run. */
  finishStarted(): Effect.Effect<void> {
    if (this.#state === "open") {
      this.#state = "finishing"
      for (const waiting of this.#waiting) if (waiting instanceof KeyOrder) waiting.finishStarted()
    }
    return this.#untilIdle()
  }

  /** Starts no more handlers. The result waits until none is running and no message is on its way to the broker. */
  stop(): Effect.Effect<void> {
    if (this.#state !== "dropped") this.#state = "stopped"
    return this.#untilIdle()
  }

  #untilIdle(): Effect.Effect<void> {
    this.#idle ??= Latch.makeUnsafe()
    this.#idle.closeUnsafe()
    this.notifyWaiters()
    return this.#idle.await
  }

  /** Forgets every message. Pulls and handlers that end after this change nothing. */
  drop(): void {
    this.#state = "dropped"
    this.#retries?.close()
    this.#shared.runner.forget(this, this.#waiting)
    this.#waiting = none
    let entry = this.#head
    this.#head = this.#tail = undefined
    // Unlinked, so that one running message does not keep the others in memory.
    while (entry !== undefined) {
      const { next }: Entry = entry
      entry.previous = entry.next = undefined
      entry.timer?.interruptUnsafe()
      if (!entry.isRunning) this.#shared.budget.release(entry.size)
      entry = next
    }
    this.notifyWaiters()
  }
}
