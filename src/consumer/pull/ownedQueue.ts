import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import type { MessageQueue } from "../../model/Message.ts"
import type { QueueInfo } from "../../protocol/requests/callbacks.ts"
import type { Failing } from "../group/problems.ts"
import type { ProcessQueue } from "./processQueue.ts"
import { Committer } from "./commits.ts"
import { labelOf, type QueueContext } from "./context.ts"
import type { Lease } from "./brokerLocks.ts"
import type { SaveError } from "./offsetStore.ts"
import { PullLoop, type Tenure } from "./pullLoop.ts"

interface Start {
  readonly offset: number
  readonly isStored: boolean
}

// The next owner is not waiting, unless there are locks.
const handOverMillis = 2000

/** One queue, from when it is assigned to this member until it is handed over. */
export class OwnedQueue implements Tenure {
  readonly queue: MessageQueue
  readonly committer: Committer
  readonly failing: Failing
  readonly #context: QueueContext
  readonly #previous: Effect.Effect<void>
  readonly #fiber: Fiber.Fiber<void>
  #lease: Lease | undefined
  /** Undefined while there is no position that may be committed. */
  #reading: PullLoop | undefined
  /** The latest reading's, whose handlers may be running even if it has ended. */
  #processQueue: ProcessQueue | undefined
  #restart = Deferred.makeUnsafe<void>()
  #resetTo: number | undefined

  /** `previous` ends when this member's last tenure of the queue has. */
  constructor(context: QueueContext, queue: MessageQueue, previous: Effect.Effect<void>) {
    this.queue = queue
    this.committer = new Committer(
      context,
      queue,
      () => this.#reading?.processQueue.position,
      (offset) => this.#findReset(offset),
    )
    this.failing = context.member.problems.failing("read from", queue.brokerName)
    this.#context = context
    this.#previous = previous
    this.#fiber = context.member.background.fork(Effect.andThen(previous, this.#run()))
  }

  readonly mayRun = (): boolean => this.#lease?.isHeld() ?? true

  #run(): Effect.Effect<void> {
    const { handlers, settings } = this.#context.member
    return Effect.gen({ self: this }, function* () {
      this.#lease = this.#context.hold?.(this.queue, {
        onHeld: () => this.#processQueue && handlers.offer(this.#processQueue),
        onLost: () => {
          this.restart()
          if (this.#processQueue !== undefined) handlers.interrupt(this.#processQueue)
        },
      })
      while (true) {
        if (settings.ordered && this.#processQueue !== undefined) yield* this.#processQueue.stop()
        this.#restart = Deferred.makeUnsafe()
        yield* Effect.raceFirst(Deferred.await(this.#restart), this.#read(this.#restart))
      }
    })
  }

  #read(restart: Deferred.Deferred<void>): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      if (this.#lease !== undefined) yield* this.#lease.granted
      const { isStored, offset } = yield* this.#findStart()
      // A reply can slip in between a restart and this fiber's interruption.
      if (Deferred.isDoneUnsafe(restart)) return
      const reading = new PullLoop(this.#context, this, offset)
      this.#reading = reading
      this.#processQueue = reading.processQueue
      this.#resetTo = undefined
      this.committer.begin(isStored ? offset : undefined)
      const movedTo = yield* reading.run()
      if (!Deferred.isDoneUnsafe(restart)) this.restart(movedTo)
    })
  }

  #findStart(): Effect.Effect<Start> {
    const { member, offsets, store } = this.#context
    const { from } = member.settings
    if (this.#resetTo !== undefined) return Effect.succeed({ offset: this.#resetTo, isStored: false })
    const isByTime = typeof from === "number" && member.subscriptions.has(this.queue.topic)
    const first = isByTime ? offsets.at(this.queue, from) : offsets.min(this.queue)
    return this.failing.persist(
      Effect.flatMap(store.load(this.queue), (offset) => {
        if (offset === undefined) return Effect.map(first, (chosen): Start => ({ offset: chosen, isStored: false }))
        // RocketMQ 4 makes up a 0, and cannot reset a queue until it has a real one.
        return Effect.succeed({ offset, isStored: offset > 0 })
      }),
    )
  }

  // RocketMQ 5 tells of a reset in one pull, which may be a former owner's or a reader's. Then only the offset shows it.
  #findReset(acknowledged: number): Effect.Effect<void, SaveError> {
    const reading = this.#reading
    if (!reading?.resetsInBroker || this.#context.member.settings.delivery !== "cluster") return Effect.void
    return Effect.map(this.#context.store.load(this.queue), (stored) => {
      if (this.#reading !== reading || stored === undefined || stored === acknowledged) return
      if (stored !== reading.processQueue.position && (this.#lease !== undefined || !reading.mayBeFormerOwners(stored)))
        this.restart(stored)
    })
  }

  #endReading(): void {
    const reading = this.#reading
    this.#reading = undefined
    reading?.end()
  }

  /** Forgets what was pulled, and starts again: from this offset, or else from the committed one. */
  restart(offset?: number): void {
    this.#resetTo = offset
    this.#endReading()
    Deferred.doneUnsafe(this.#restart, Effect.void)
  }

  /** Stops pulling, and starts no more handlers. */
  stop(): void {
    this.#fiber.interruptUnsafe()
    void this.#processQueue?.stop()
  }

  /** Lets the running handlers end, commits, and only then unlocks. */
  release(): Effect.Effect<void> {
    const { closing, member } = this.#context
    return Effect.gen({ self: this }, function* () {
      this.stop()
      this.committer.flushNow()
      yield* Fiber.await(this.#fiber)
      yield* this.#previous
      const drained = this.#processQueue?.stop() ?? Effect.void
      yield* member.settings.ordered ? drained : Effect.timeoutOption(drained, handOverMillis)
      // With a lock there is time to keep trying: until it is lost, which leaves nothing to commit.
      const giveUp = this.#lease === undefined ? Effect.void : closing
      const isCommitted = yield* this.committer.finish(giveUp, labelOf(this.#context, this.queue))
      this.#endReading()
      this.failing.drop()
      if (this.#lease !== undefined) yield* this.#lease.release(isCommitted)
    })
  }

  get lag(): number {
    if (this.#reading === undefined) return 0
    const { processQueue, max } = this.#reading
    return Math.max(max - processQueue.next, 0) + processQueue.count
  }

  /** Undefined until it knows where it starts. */
  get info(): QueueInfo | undefined {
    if (this.#reading === undefined) return undefined
    const { processQueue, pulledAt } = this.#reading
    return {
      commitOffset: processQueue.position,
      cachedMsgMinOffset: processQueue.count > 0 ? processQueue.position : 0,
      cachedMsgMaxOffset: processQueue.count > 0 ? processQueue.next - 1 : 0,
      cachedMsgCount: processQueue.count,
      cachedMsgSizeInMiB: Math.floor(processQueue.bytes / 2 ** 20),
      locked: this.#lease?.isHeld() ?? false,
      tryUnlockTimes: 0,
      lastLockTimestamp: this.#lease?.renewedAt() ?? 0,
      droped: false,
      lastPullTimestamp: pulledAt,
      lastConsumeTimestamp: this.committer.advancedAt,
    }
  }
}
