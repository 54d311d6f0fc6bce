import { arrayOf } from "../../runtime/arrayOf.ts"
import type { PendingMessage } from "./pendingMessage.ts"
import type { Target } from "./publishRoute.ts"

// Well inside a stock broker's 4 MiB, and small enough that one request does not hold up a broker's thread.
const maxBytes = 512 * 1024
const maxMessages = 256
// The request gets the shortest time of its messages, so they must have about the same.
const deadlineSlack = 50

const none: ReadonlyArray<PendingMessage> = []

/** The messages of one send request: one, or several that are merged. */
export class Batch {
  readonly target: Target
  readonly first: PendingMessage
  readonly messages: Array<PendingMessage>
  bytes: number
  /** Those that were to go along, and now wait to see how the others end. */
  heldBack: ReadonlyArray<PendingMessage> = none

  readonly #maxBytes: number

  constructor(target: Target, first: PendingMessage, room: number) {
    this.#maxBytes = Math.min(room, maxBytes)
    this.target = target
    this.first = first
    this.messages = arrayOf(first)
    this.bytes = first.size
  }

  /** Whether merging this message in would change nothing for it or for the others. */
  accepts(message: PendingMessage): boolean {
    const { first } = this
    return (
      first.mergeable &&
      message.mergeable &&
      this.messages.length < maxMessages &&
      this.bytes + message.size <= this.#maxBytes &&
      message.sysFlag === first.sysFlag &&
      message.plan.timeout === first.plan.timeout &&
      message.attempts.length === first.attempts.length &&
      (message.deadline === first.deadline || Math.abs(message.deadline - first.deadline) <= deadlineSlack)
    )
  }

  /** Cuts the batch at the first message whose kind has no MergeProof. Message 0 is always sent. */
  keepProven(now: number): void {
    const unproven = this.messages.findIndex(({ kind }) => !this.target.mergeProof.has(kind, now))
    if (unproven !== -1) this.heldBack = this.messages.splice(Math.max(unproven, 1))
  }

  /** Without those that were held back. */
  get sentBytes(): number {
    return this.heldBack.reduce((bytes, { size }) => bytes - size, this.bytes)
  }

  add(message: PendingMessage): void {
    this.messages.push(message)
    this.bytes += message.size
  }
}
