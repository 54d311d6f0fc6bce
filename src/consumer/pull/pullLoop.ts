import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type { OffsetError } from "../../cluster/offsets.ts"
import type { MessageQueue } from "../../model/Message.ts"
import { Property } from "../../protocol/Properties.ts"
import type { Origin } from "../../protocol/Received.ts"
import { propertyOf, type StoredMessage } from "../../protocol/StoredMessage.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import { sizeOf } from "../handling/byteBudget.ts"
import { everything } from "../filter.ts"
import type { Failing } from "../group/problems.ts"
import type { Delivery } from "../handling/delivery.ts"
import { ProcessQueue, type ProcessQueueOwner } from "./processQueue.ts"
import type { Committer } from "./commits.ts"
import { isFailureTopic, labelOf, type QueueContext } from "./context.ts"
import type { Pulled } from "./pullRequest.ts"
import * as Retries from "./retries.ts"

/** What outlasts one reading of a queue. */
export interface Tenure {
  readonly queue: MessageQueue
  readonly committer: Committer
  readonly failing: Failing
  readonly mayRun: () => boolean
}

// Enough to keep handlers busy during a pull. More would only cost memory.
const prefetchCount = 128
const pullCount = 256
// An idle queue first looks at its stored offset after one long poll.
const lateCommitMillis = 30_000

/** An unbroken run through one queue, from one offset on. A reset, or a lost lock, ends it and begins another. */
export class PullLoop implements ProcessQueueOwner {
  readonly processQueue: ProcessQueue
  readonly origin: Origin
  readonly mayRun: ProcessQueueOwner["mayRun"]
  readonly dispose: ProcessQueueOwner["dispose"]
  /** The queue's end at the last pull, and that pull's time in epoch milliseconds. */
  max: number = 0
  pulledAt: number = 0
  resetsInBroker: boolean = false
  readonly #start: number
  readonly #startedAt: number
  #firstMax: number | undefined
  readonly #context: QueueContext
  readonly #tenure: Tenure
  /** Undefined for the group's retry topic, whose messages each name their own. */
  readonly #subscription: CheckedSubscription | undefined
  readonly #retries: Retries.Retries
  readonly #prefetch: number
  readonly #room = Latch.makeUnsafe(true)
  /** Bytes that are taken from the budget for a message that did not fit, and is pulled again. */
  #credit = 0
  #lastSize = 1024
  #lastStoredAt: number | undefined
  #isOver = false

  constructor(context: QueueContext, tenure: Tenure, start: number) {
    this.#context = context
    this.#start = start
    this.#startedAt = context.member.background.now()
    this.#tenure = tenure
    this.#subscription = context.member.subscriptions.get(tenure.queue.topic)
    this.#retries = Retries.make(context, tenure.queue)
    this.#prefetch = Math.max(prefetchCount, 2 * (this.#subscription?.batchSize ?? 1))
    this.origin = { brokerName: tenure.queue.brokerName, unwrap: context.unwrap }
    this.mayRun = tenure.mayRun
    this.dispose = this.#retries.dispose
    this.processQueue = new ProcessQueue(context.member, this, start)
  }

  /** Keeps the processQueue filled. It ends when the broker names another offset to start again from, and gives that. */
  run(): Effect.Effect<number | undefined> {
    const { makePuller, member, share } = this.#context
    const { committer, failing, queue } = this.#tenure
    const pull = makePuller(queue, member.wireGroup, this.#subscription?.filter ?? everything)
    const onFailure = (error: OffsetError): Effect.Effect<undefined> => {
      this.#refund()
      // The broker may have restarted and lost its last offsets.
      committer.refresh()
      return Effect.as(Effect.sleep(failing.failed(error)), undefined)
    }
    // The messages stay out of the generator, whose variables would keep them in memory until the next reply.
    const outcomes = { onFailure, onSuccess: (pulled: Pulled) => this.#receive(pulled) }
    return Effect.gen({ self: this }, function* () {
      while (!this.#isOver) {
        if (!this.#hasRoom()) {
          this.#room.closeUnsafe()
          yield* this.#room.await
        }
        const count = this.#credit > 0 ? 1 : Math.max(1, Math.min(pullCount, Math.floor(share() / 2 / this.#lastSize)))
        const movedTo = yield* Effect.matchEffect(pull(this.processQueue.next, count), outcomes)
        if (movedTo !== undefined) return movedTo
      }
      return undefined
    }).pipe(Effect.ensuring(Effect.sync(() => this.#refund())))
  }

  /** Gives the offset to start again from, if the broker names one. */
  #receive(pulled: Pulled): Effect.Effect<number | undefined> {
    if (this.#isOver) return Effect.undefined
    const { moved, next } = pulled
    this.#tenure.failing.succeeded()
    this.resetsInBroker = pulled.resetsInBroker
    this.#firstMax ??= pulled.max
    if (moved === "reset" || moved === "elsewhere") return Effect.succeed(next)
    if (moved === "pastEnd") return this.#stepBack(next)
    if (moved === "expired") {
      const warning = this.#warn(`the broker has deleted the messages before ${next} as too old`)
      this.#admit(pulled)
      return Effect.as(warning, undefined)
    }
    if (this.#admit(pulled)) return Effect.undefined
    const { budget } = this.#context.member
    return Effect.as(
      budget.take(this.#lastSize, () => (this.#credit = this.#lastSize)),
      undefined,
    )
  }

  /** Keeps as many as there is room for; the rest are pulled again. False if it was the budget that had none. */
  #admit({ max, messages, next }: Pulled): boolean {
    const { background, budget, handlers } = this.#context.member
    const { processQueue } = this
    const countsAfresh = isFailureTopic(this.#context, this.#tenure.queue)
    const before = processQueue.next
    let hasBudget = true
    processQueue.next = next
    for (const stored of messages) {
      const size = (this.#lastSize = sizeOf(stored))
      const isInShare = this.#isInShare(size)
      if (isInShare && size <= this.#credit) {
        budget.force(size)
        this.#refund()
      } else if (!isInShare || !(hasBudget = budget.tryTake(size))) {
        processQueue.next = stored.queueOffset
        break
      }
      processQueue.add(stored, size, countsAfresh ? 1 : stored.reconsumeTimes + 1)
      this.#lastStoredAt = stored.storeTimestamp
    }
    this.max = max
    this.pulledAt = background.epochMillis()
    // While idle, this repairs an offset that a former owner's last commit overwrote.
    if (processQueue.next === before) this.#tenure.committer.refreshIfOld()
    else this.#noteProgress()
    if (processQueue.count > 0) handlers.offer(processQueue)
    this.#refund()
    return hasBudget
  }

  #refund(): void {
    const unused = this.#credit
    this.#credit = 0
    this.#context.member.budget.release(unused)
  }

  // The broker lost the end of its log, and newer messages may have taken those offsets.
  #stepBack(end: number): Effect.Effect<number> {
    const { offsets } = this.#context
    const { failing, queue } = this.#tenure
    const seen = this.#lastStoredAt
    return (seen === undefined ? Effect.succeed(end) : failing.persist(offsets.at(queue, seen + 1))).pipe(
      Effect.map((unseen) => Math.min(end, unseen, this.processQueue.position)),
      Effect.tap((offset) => this.#warn(`the queue ends at ${end}. It goes on from ${offset}`)),
    )
  }

  #warn(fact: string): Effect.Effect<void> {
    const label = labelOf(this.#context, this.#tenure.queue)
    return Effect.logWarning(
      `Group ${this.#context.member.settings.group} was at offset ${this.processQueue.next} of ${label}, but ${fact}.`,
    )
  }

  /** Whether this many more bytes may wait here. One message always may. */
  #isInShare(size: number): boolean {
    const { bytes, count, runningBytes, runningCount } = this.processQueue
    return count === runningCount || bytes - runningBytes + size <= this.#context.share()
  }

  /** Whether to pull, which brings up to half a share. With nothing else to do, room for one message is enough. */
  #hasRoom(): boolean {
    const { waitingCount } = this.processQueue
    const wanted = waitingCount === 0 ? this.#lastSize : Math.max(this.#lastSize, this.#context.share() / 2)
    return waitingCount < this.#prefetch && this.#isInShare(wanted)
  }

  #noteProgress(): void {
    if (this.processQueue.count === 0 && this.processQueue.next >= this.max) this.#tenure.committer.caughtUp()
    else this.#tenure.committer.touch()
  }

  /** Whether this offset can be the late commit of the queue's former owner, who had only what was there when we began. */
  mayBeFormerOwners(offset: number): boolean {
    const isRecent = this.#context.member.background.now() - this.#startedAt < lateCommitMillis
    return isRecent && offset > this.#start && offset <= (this.#firstMax ?? Infinity)
  }

  onTaken(): void {
    if (!this.#room.isOpen() && this.#hasRoom()) this.#room.openUnsafe()
  }

  onFinished(delivery: Delivery): void {
    this.#noteProgress()
    this.#retries.finished(delivery)
    this.onTaken()
  }

  subscriptionOf(stored: StoredMessage): CheckedSubscription | undefined {
    const { member, wrap } = this.#context
    return this.#subscription ?? member.subscriptions.get(wrap(propertyOf(stored, Property.RetryTopic) ?? ""))
  }

  /** Forgets what was pulled. Replies and handlers that end after this change nothing. */
  end(): void {
    this.#isOver = true
    this.#retries.close()
    this.processQueue.drop()
  }
}
