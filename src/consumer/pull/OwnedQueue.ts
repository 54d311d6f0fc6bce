import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import type { MessageQueue } from "../../model/Message.ts"
import { deadLetterPrefix, retryPrefix } from "../../protocol/names.ts"
import { Property } from "../../protocol/Properties.ts"
import type { Origin } from "../../protocol/Received.ts"
import type { QueueInfo } from "../../protocol/requests/callbacks.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import type { Binding } from "../Binding.ts"
import { sizeOf } from "../Budget.ts"
import type { Failure } from "../Failure.ts"
import { everything, propertyOf } from "../Filter.ts"
import type { Failing, Flag } from "../Problems.ts"
import type { SendBack } from "../SendBack.ts"
import type { Delivery } from "../Source.ts"
import { Backlog, type BacklogOwner } from "./Backlog.ts"
import { Committer } from "./Committer.ts"
import type { Hold, Lease } from "./Locks.ts"
import type { MakePuller, Pulled } from "./Puller.ts"
import type { StartContext } from "./start.ts"

/** What all the queues of one consumer share. */
export interface QueueContext extends StartContext {
  readonly makePuller: MakePuller
  readonly sendBack: SendBack
  /** Undefined unless the consumer is ordered and shares its queues. */
  readonly hold: Hold | undefined
  readonly wrap: (resource: string) => string
  readonly unwrap: (resource: string) => string
  /** How many bytes may wait in one queue, so that a stalled one leaves room for the others. */
  readonly share: () => number
  /** Ends when the consumer starts to close. */
  readonly closing: Effect.Effect<void>
}

// Enough to keep handlers busy during a pull. More would only cost memory, and repeat more after a crash.
const prefetchCount = 128
// A stock broker gives 32, whatever is asked.
const pullCount = 256
// The next owner is not waiting, unless there are locks.
const handOverMillis = 2000
const attemptsToReport = 5

const inPlaceDelay = (attempt: number): number => Math.min(1000 * 2 ** (attempt - 1), 30_000)

/** One queue, from when it is assigned to this member until it is handed over. */
export class OwnedQueue implements BacklogOwner {
  readonly queue: MessageQueue
  readonly origin: Origin
  readonly #context: QueueContext
  readonly #label: string
  /** Undefined for the group's retry topic, whose messages each name their own. */
  readonly #binding: Binding | undefined
  /** A broker would send another group's dead letter back under its first topic, with its attempts used up. */
  readonly #isSecondHand: boolean
  readonly #prefetch: number
  readonly #committer: Committer
  readonly #reading: Failing
  readonly #sendingBack: Failing
  readonly #blocked: Flag
  readonly #room = Latch.makeUnsafe(false)
  readonly #fiber: Fiber.Fiber<void>
  readonly #previous: Effect.Effect<void>
  #lease: Lease | undefined
  #backlog: Backlog | undefined
  /** The last backlog, whose handler may still be running. */
  #retired: Backlog | undefined
  #restart = Deferred.makeUnsafe<void>()
  #resetTo: number | undefined
  #blocker: Delivery | undefined
  #waitsForRoom = false
  #max = 0
  #lastStoredAt: number | undefined
  #pulledAt = 0

  /** `previous` ends when this member's last tenure of the queue has. */
  constructor(context: QueueContext, queue: MessageQueue, previous: Effect.Effect<void>) {
    const { background, bindings, problems, settings } = context.member
    this.queue = queue
    this.origin = { brokerName: queue.brokerName, unwrap: context.unwrap }
    this.#context = context
    this.#previous = previous
    this.#label = `${context.unwrap(queue.topic)} (${queue.brokerName}, queue ${queue.queueId})`
    this.#binding = bindings.get(queue.topic)
    this.#isSecondHand =
      this.#binding !== undefined && (queue.topic.startsWith(deadLetterPrefix) || queue.topic.startsWith(retryPrefix))
    this.#prefetch = Math.max(prefetchCount, 2 * (this.#binding?.batchSize ?? 1))
    this.#committer = new Committer(context, queue, () => this.#backlog?.position)
    this.#reading = problems.failing("read from", queue.brokerName)
    this.#sendingBack = problems.failing("send failed messages back to", queue.brokerName)
    this.#blocked = problems.flag("HandlerStuck", `group ${settings.group} on ${this.#label}`)
    this.#fiber = background.fork(Effect.andThen(previous, this.#run()))
  }

  #run(): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      this.#lease = this.#context.hold?.(this.queue, {
        onHeld: () => this.#backlog && this.#context.member.handlers.offer(this.#backlog),
        onLost: () => this.#loseLock(),
      })
      while (true) {
        if (this.#context.member.settings.ordered && this.#retired !== undefined) yield* this.#retired.stop()
        this.#restart = Deferred.makeUnsafe()
        yield* Effect.raceFirst(Deferred.await(this.#restart), this.#read())
      }
    })
  }

  /** Forgets what was pulled, and starts again: from this offset, or else from the committed one. */
  restart(offset?: number): void {
    this.#resetTo = offset
    this.#retire()
    Deferred.doneUnsafe(this.#restart, Effect.void)
  }

  #retire(): void {
    const backlog = this.#backlog
    this.#backlog = this.#blocker = undefined
    this.#retired = backlog ?? this.#retired
    this.#blocked.drop()
    backlog?.drop()
  }

  #loseLock(): void {
    this.restart()
    if (this.#retired !== undefined) this.#context.member.handlers.interrupt(this.#retired)
  }

  #startOffset(): Effect.Effect<{ readonly offset: number; readonly isStored: boolean }> {
    const { member, offsets, store } = this.#context
    const { from } = member.settings
    if (this.#resetTo !== undefined) return Effect.succeed({ offset: this.#resetTo, isStored: false })
    const first =
      typeof from === "number" && this.#binding
        ? offsets.at(this.queue, from, member.wireGroup)
        : offsets.min(this.queue)
    return this.#reading.persist(
      Effect.flatMap(store.load(this.queue), (offset) =>
        offset === undefined
          ? Effect.map(first, (chosen) => ({ offset: chosen, isStored: false }))
          : // RocketMQ 4 makes up a 0, and cannot reset a queue until it has a real one.
            Effect.succeed({ offset, isStored: offset > 0 }),
      ),
    )
  }

  #read(): Effect.Effect<void> {
    const { makePuller, member, share } = this.#context
    const { background, budget, handlers } = member
    const restart = this.#restart
    // A reply can slip in between a restart and this fiber's interruption.
    const isStale = (): boolean => Deferred.isDoneUnsafe(restart)
    // Bytes that are taken from the budget for a message that did not fit, and is pulled again.
    let credit = 0
    const refund = (): void => {
      const unused = credit
      credit = 0
      budget.release(unused)
    }
    return Effect.gen({ self: this }, function* () {
      if (this.#lease !== undefined) yield* this.#lease.granted
      const start = yield* this.#startOffset()
      if (isStale()) return
      const backlog = (this.#backlog = new Backlog(member, this, start.offset))
      const pull = makePuller(this.queue, member.wireGroup, this.#binding?.filter ?? everything)
      this.#resetTo = undefined
      this.#committer.begin(start.isStored ? start.offset : undefined)
      let typicalSize = 1024

      while (true) {
        if (!this.#hasRoom(backlog)) {
          this.#waitsForRoom = true
          this.#room.closeUnsafe()
          yield* this.#room.await
        }
        const count = credit > 0 ? 1 : Math.max(1, Math.min(pullCount, Math.floor(share() / typicalSize)))
        const pulled = yield* Effect.catch(pull(backlog.next, count), (error) => {
          refund()
          // The broker may have restarted and lost its last offsets.
          this.#committer.refresh()
          return Effect.as(Effect.sleep(this.#reading.failed(error)), undefined)
        })
        if (isStale()) return
        if (pulled === undefined) continue
        this.#reading.succeeded()
        this.#max = pulled.max
        this.#pulledAt = background.epochMillis()
        if (pulled.moved !== undefined && (yield* this.#move(backlog, pulled))) return

        let refused: StoredMessage | undefined
        for (const stored of pulled.messages) {
          const size = (typicalSize = sizeOf(stored))
          if (size <= credit) credit -= size
          else if (!budget.tryTake(size)) {
            refused = stored
            break
          }
          backlog.add(stored, size, this.#isSecondHand ? 1 : stored.reconsumeTimes + 1)
          this.#lastStoredAt = stored.storeTimestamp
        }
        const next = refused?.queueOffset ?? pulled.next
        const hasAdvanced = next !== backlog.next
        // While idle, this repairs an offset that a former owner's last commit overwrote.
        if (!hasAdvanced) this.#committer.refreshIfOld()
        backlog.next = next
        if (hasAdvanced) this.#noteProgress(backlog)
        if (backlog.count > 0) handlers.offer(backlog)
        if (credit > 0) refund()
        if (refused !== undefined) yield* budget.take(typicalSize, () => (credit = typicalSize))
      }
    }).pipe(Effect.ensuring(Effect.sync(refund)))
  }

  /** Whether the queue has to start again. */
  #move(backlog: Backlog, { moved, next }: Pulled): Effect.Effect<boolean> {
    const { member, offsets } = this.#context
    return Effect.gen({ self: this }, function* () {
      const place = `Group ${member.settings.group} was at offset ${backlog.next} of ${this.#label}`
      let offset = next
      if (moved === "expired") {
        yield* Effect.logWarning(`${place}, but the broker has deleted the messages before ${next} as too old.`)
        return false
      }
      if (moved === "pastEnd") {
        // The broker lost the end of its log, and newer messages may have taken those offsets.
        const seen = this.#lastStoredAt
        const unseen =
          seen === undefined ? next : yield* this.#reading.persist(offsets.at(this.queue, seen + 1, member.wireGroup))
        offset = Math.min(next, unseen, backlog.position)
        yield* Effect.logWarning(`${place}, but the queue ends at ${next}. It goes on from ${offset}.`)
      }
      this.#resetTo = offset
      this.#retire()
      return true
    })
  }

  #hasRoom(backlog: Backlog): boolean {
    const waiting = backlog.count - backlog.runningCount
    return waiting === 0 || (waiting < this.#prefetch && backlog.bytes - backlog.runningBytes < this.#context.share())
  }

  onTaken(): void {
    if (!this.#waitsForRoom || this.#backlog === undefined || !this.#hasRoom(this.#backlog)) return
    this.#waitsForRoom = false
    this.#room.openUnsafe()
  }

  #noteProgress(backlog: Backlog): void {
    if (backlog.count === 0 && backlog.next >= this.#max) this.#committer.caughtUp()
    else this.#committer.touch()
  }

  onFinished(delivery: Delivery): void {
    if (this.#backlog !== undefined) this.#noteProgress(this.#backlog)
    if (delivery === this.#blocker) this.#blocked.lower()
    this.onTaken()
  }

  bindingOf(stored: StoredMessage): Binding | undefined {
    const { member, wrap } = this.#context
    return this.#binding ?? member.bindings.get(wrap(propertyOf(stored, Property.RetryTopic) ?? ""))
  }

  mayRun(): boolean {
    return this.#lease?.isHeld() ?? true
  }

  dispose(delivery: Delivery, failure: Failure): Effect.Effect<number | undefined> {
    const { member, sendBack } = this.#context
    const { delivery: mode, group, ordered } = member.settings
    const retryHere = Effect.sync(() => {
      if (delivery.attempt >= attemptsToReport && this.#backlog !== undefined) {
        this.#blocker = delivery
        this.#blocked.raise(
          `Group ${group} has failed ${delivery.attempt} times at offset ${delivery.stored.queueOffset} of ${this.#label}, and cannot pass it.`,
        )
      }
      return failure.delayMillis ?? inPlaceDelay(delivery.attempt)
    })
    if (!failure.deadLetter && (ordered || mode === "broadcast" || this.#isSecondHand)) return retryHere
    return Effect.matchEffect(sendBack(this.queue, delivery.stored, failure), {
      onSuccess: () =>
        Effect.sync(() => {
          this.#sendingBack.succeeded()
          if (failure.deadLetter) member.deadLettered(delivery, this.origin)
          return undefined
        }),
      onFailure: (error) => {
        this.#sendingBack.failed(error)
        return retryHere
      },
    })
  }

  /** Commits now, if there is anything new. */
  flush(): void {
    this.#committer.flush()
  }

  /** Stops pulling, and starts no more handlers. */
  stop(): void {
    this.#fiber.interruptUnsafe()
    void this.#backlog?.stop()
  }

  /** Lets the running handlers end, commits, and only then unlocks. */
  release(): Effect.Effect<void> {
    const { closing, member } = this.#context
    return Effect.gen({ self: this }, function* () {
      this.stop()
      this.flush()
      yield* Fiber.await(this.#fiber)
      yield* this.#previous
      const drained = (this.#backlog ?? this.#retired)?.stop() ?? Effect.void
      yield* member.settings.ordered ? drained : Effect.timeoutOption(drained, handOverMillis)
      // With a lock there is time to keep trying: until it is lost, which leaves nothing to commit.
      const isCommitted = yield* this.#committer.finish(this.#lease === undefined ? Effect.void : closing, this.#label)
      this.#retire()
      for (const flag of [this.#reading, this.#sendingBack]) flag.drop()
      if (this.#lease !== undefined) yield* this.#lease.release(isCommitted)
    })
  }

  get lag(): number {
    return this.#backlog === undefined ? 0 : Math.max(this.#max - this.#backlog.next, 0) + this.#backlog.count
  }

  /** Undefined until it knows where it starts. */
  get info(): QueueInfo | undefined {
    const backlog = this.#backlog
    if (backlog === undefined) return undefined
    const locked = this.#lease?.isHeld() ?? false
    return {
      commitOffset: backlog.position,
      cachedMsgMinOffset: backlog.count > 0 ? backlog.position : 0,
      cachedMsgMaxOffset: backlog.count > 0 ? backlog.next - 1 : 0,
      cachedMsgCount: backlog.count,
      cachedMsgSizeInMiB: Math.floor(backlog.bytes / 2 ** 20),
      locked,
      tryUnlockTimes: 0,
      lastLockTimestamp: this.#lease?.renewedAt() ?? 0,
      droped: false,
      lastPullTimestamp: this.#pulledAt,
      lastConsumeTimestamp: this.#committer.advancedAt,
    }
  }
}
