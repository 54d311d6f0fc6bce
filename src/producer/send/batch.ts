import type { Target } from "./publishRoute.ts"
import type { Outgoing } from "./pendingMessage.ts"

// Well inside a stock broker's 4 MiB, and small enough that one request does not hold up a broker's thread.
const maxBytes = 512 * 1024
const maxMessages = 256
// The request gets the shortest time of its messages, so they must have about the same.
const deadlineSlack = 50

const none: ReadonlyArray<Outgoing> = []

/** The messages of one send request: one, or several that are merged. */
export class Parcel {
  readonly target: Target
  readonly first: Outgoing
  readonly messages: Array<Outgoing>
  bytes: number
  /** Those that were to go along, and now wait to see how the others end. */
  heldBack: ReadonlyArray<Outgoing> = none

  constructor(target: Target, first: Outgoing) {
    this.target = target
    this.first = first
    // Not a literal: V8 would take to making those in its old generation, where even dead ones keep their messages alive.
    this.messages = Array.of(first)
    this.bytes = first.size
  }

  /** Whether merging this message in would change nothing for it or for the others. */
  accepts(message: Outgoing): boolean {
    const { first } = this
    return (
      first.mergeable &&
      message.mergeable &&
      this.messages.length < maxMessages &&
      this.bytes + message.size <= maxBytes &&
      message.sysFlag === first.sysFlag &&
      message.plan.timeout === first.plan.timeout &&
      message.attempts.length === first.attempts.length &&
      (message.deadline === first.deadline || Math.abs(message.deadline - first.deadline) <= deadlineSlack)
    )
  }

  /** Holds back the messages from the first whose kind the broker has not stored alone. The very first always goes. */
  keepProven(now: number): void {
    const unproven = this.messages.findIndex(({ kind }) => !this.target.mergeProof.has(kind, now))
    if (unproven !== -1) this.heldBack = this.messages.splice(Math.max(unproven, 1))
  }

  add(message: Outgoing): void {
    this.messages.push(message)
    this.bytes += message.size
  }
}
