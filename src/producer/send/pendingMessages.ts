import * as Cause from "effect/Cause"
import type * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Latch from "effect/Latch"
import { NameServerUnavailableError, SendError, TopicNotFoundError } from "../../model/errors.ts"
import type { SendResult } from "../../model/Message.ts"
import type { Alarm, Background } from "../../runtime/background.ts"
import type { SendFailure } from "../errors.ts"
import type { Outcome, PendingMessage, SendQueue } from "./pendingMessage.ts"

// Deadlines of waiting messages are checked no more often than this, however many there are.
const sweepMillis = 50

/** Every message that has not ended. Each ends once, on time. A failure also fails the later ones in its order. */
export class PendingMessages {
  readonly #background: Background
  readonly #onEnd: (message: PendingMessage, outcome: Outcome) => void
  /** In no order: each knows its `slot`. Adding to and deleting from a Map would cost more than the rest of a send. */
  readonly #open: Array<PendingMessage> = []
  /** The last open message of each sequence. */
  readonly #tails = new Map<string, PendingMessage>()
  readonly #empty = Latch.makeUnsafe(true)
  readonly #alarm: Alarm

  constructor(background: Background, onEnd: (message: PendingMessage, outcome: Outcome) => void) {
    this.#background = background
    this.#onEnd = onEnd
    this.#alarm = background.alarm(() => this.#expire())
  }

  get drained(): Effect.Effect<void> {
    return this.#empty.await
  }

  get sendQueuesInUse(): ReadonlySet<SendQueue> {
    return new Set(this.#open.map(({ sendQueue }) => sendQueue))
  }

  add(message: PendingMessage): void {
    message.slot = this.#open.push(message) - 1
    this.#empty.closeUnsafe()
    if (message.sequence === undefined) return
    message.previous = this.#tails.get(message.sequence)
    if (message.previous !== undefined) message.previous.next = message
    this.#tails.set(message.sequence, message)
  }

  /** Makes sure that a message that is not in flight ends by its deadline. */
  startClock(message: PendingMessage): void {
    message.deadline = Math.min(message.deadline, this.#background.now() + message.plan.timeout)
    this.#alarm.setFor(message.deadline)
  }

  succeed(message: PendingMessage, result: SendResult | undefined): void {
    if (this.#remove(message)) this.#tell(message, Exit.succeed(result))
  }

  /** Fails a message that ran out of tries or time. */
  giveUp(message: PendingMessage, reason: string): void {
    if (message.state !== "Done") this.fail(message, Cause.fail(message.notDurable ?? this.#sendError(message, reason)))
  }

  fail(message: PendingMessage, cause: Cause.Cause<SendFailure>): void {
    if (message.state === "Done") return
    // One that is stored, or that its caller no longer wants, leaves no gap in the order.
    const followers = message.notDurable === undefined && !message.isInterrupted ? this.#followersOf(message) : []
    // All leave before any caller hears, since a caller may send again at once.
    for (const ended of [message, ...followers]) {
      this.#remove(ended)
      ended.sendQueue.requeueOrWake(ended)
    }
    this.#tell(message, Exit.failCause(this.#truthful(message, cause)))
    const shared = Cause.squash(cause)
    for (const follower of followers) {
      // What stopped the first before any try, such as a missing topic, is the true cause for the rest too.
      const same = message.attempts.length === 0 && isAboutTopic(shared)
      const reason = `message ${message.id}, before it in the same order, failed`
      this.#tell(follower, same ? Exit.failCause(cause) : Exit.fail(this.#sendError(follower, reason)))
    }
  }

  /** Ends all that is left. */
  close(): void {
    for (const message of this.#open) message.mayBeStored ||= message.state === "InFlight"
    for (const message of [...this.#open]) this.giveUp(message, "the producer closed first")
  }

  // All errors but SendError and NotDurableError mean "not stored", yet an earlier try may have stored it.
  #truthful(message: PendingMessage, cause: Cause.Cause<SendFailure>): Cause.Cause<SendFailure> {
    if (!message.mayBeStored) return cause
    return Cause.map(cause, (error) =>
      error._tag === "SendError" || error._tag === "NotDurableError"
        ? error
        : (message.notDurable ?? this.#sendError(message, `a later try ended in ${error._tag}`)),
    )
  }

  #sendError({ attempts, id, mayBeStored, sendQueue }: PendingMessage, reason: string): SendError {
    return new SendError({ topic: sendQueue.route.plainTopic, messageId: id, reason, attempts, mayBeStored })
  }

  #followersOf(message: PendingMessage): ReadonlyArray<PendingMessage> {
    const followers: Array<PendingMessage> = []
    for (let follower = message.next; follower !== undefined; follower = follower.next) followers.push(follower)
    // A user's selector can put one key on two queues, and then a follower may already be on its way.
    for (const follower of followers) follower.mayBeStored ||= follower.state === "InFlight"
    return followers
  }

  #remove(message: PendingMessage): boolean {
    if (!message.finish()) return false
    const last = this.#open.pop()
    if (last !== undefined && last !== message) this.#open[(last.slot = message.slot)] = last
    const { next, previous, sequence } = message
    if (sequence === undefined) return true
    if (previous !== undefined) previous.next = next
    if (next !== undefined) next.previous = previous
    else if (previous !== undefined) this.#tails.set(sequence, previous)
    else this.#tails.delete(sequence)
    message.previous = message.next = undefined
    return true
  }

  #tell(message: PendingMessage, outcome: Outcome): void {
    this.#onEnd(message, outcome)
    message.resume(outcome)
    if (this.#open.length === 0) this.#empty.openUnsafe()
  }

  #expire(): void {
    const now = this.#background.now()
    const waiting = this.#open.filter((message) => message.state !== "InFlight")
    let next = Infinity
    for (const message of waiting) {
      if (message.deadline <= now) this.giveUp(message, outOfTime(message))
      else next = Math.min(next, message.deadline)
    }
    this.#alarm.setFor(Math.max(next, now + sweepMillis))
  }
}

export const outOfTime = (message: PendingMessage): string => `its ${message.plan.timeout} ms ran out`

const isAboutTopic = (error: unknown): boolean =>
  error instanceof TopicNotFoundError || error instanceof NameServerUnavailableError
