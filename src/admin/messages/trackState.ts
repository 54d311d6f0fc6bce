/** Works out what a group has done with a message, from what the brokers still store. It does no I/O. */
import { type MessageQueue, queueKey } from "../../model/Message.ts"

/** What a group has done with a message. */
export type TrackState = "waiting" | "consumed" | "filtered" | "retrying" | "dead"

/** A retry or dead letter that a group made of a message. */
export interface Copy {
  readonly messageId: string
  /** `delayed` is a retry that waits for its time. A `dead` one has not been redriven. */
  readonly kind: "delayed" | "retry" | "dead" | "redriven"
  readonly queue: MessageQueue
  readonly queueOffset: number
  readonly storedAt: number
  readonly commitLogOffset: bigint
  readonly reason: string | undefined
}

/** What is known of one message and one group. */
export interface Evidence {
  readonly queue: MessageQueue
  readonly queueOffset: number
  /** The group's committed offsets, by `queueKey`. */
  readonly offsets: ReadonlyMap<string, number>
  readonly copies: ReadonlyArray<Copy>
  /** Whether the index may have left copies out. */
  readonly copiesMissing: boolean
  /** How its running members read this topic. Undefined with none. */
  readonly reading: "pull" | "pop" | undefined
  /** Whether their filter takes the message. Undefined when that is not known. */
  readonly accepted: boolean | undefined
}

/** A state, and how far it can be trusted. */
export interface Verdict {
  readonly state: TrackState
  /** Why it is dead, if that was stored. */
  readonly reason: string | undefined
  /** What the brokers cannot tell. With it, `state` is only what the group's offsets show. */
  readonly unknown: string | undefined
}

const doubts = {
  copies: "The index may have left out retries or dead letters.",
  filter: "Its filter is not known, since no member reads this topic now. The filter may have skipped the message.",
  pop: "A POP group's offset moves when a message is taken. A member may still hold it, or may have failed it.",
  running: "Brokers see only committed offsets. A member may be handling it, retrying it in order, or done with it.",
  skipped: "Its dead letter was passed without a redrive.",
} as const

/** The state that the evidence shows. */
export const judge = (evidence: Evidence): Verdict => {
  const { accepted, copies, copiesMissing, offsets, reading } = evidence
  const verdict = (state: TrackState, doubt?: keyof typeof doubts, reason?: string): Verdict => {
    const kind = copiesMissing ? "copies" : doubt
    return { state, reason, unknown: kind && doubts[kind] }
  }
  const isPassed = ({ queue, queueOffset }: Pick<Copy, "queue" | "queueOffset">): boolean =>
    (offsets.get(queueKey(queue)) ?? 0) > queueOffset
  const inOrder = copies.toSorted((a, b) => a.storedAt - b.storedAt || Number(a.commitLogOffset - b.commitLogOffset))
  const newest = inOrder.at(-1)
  const dead = inOrder.findLast(({ kind }) => kind === "dead")

  // A member commits a failed retry only after it has stored the next copy, so the newest copy decides first.
  if (dead !== undefined && dead === newest) return verdict("dead", undefined, dead.reason)
  if (newest?.kind === "redriven") return verdict("dead", "skipped", newest.reason)
  if (newest?.kind === "delayed" || (newest !== undefined && !isPassed(newest))) return verdict("retrying")
  if (dead !== undefined) return verdict("dead", undefined, dead.reason)
  if (newest === undefined && accepted === false) return verdict("filtered")
  if (newest === undefined && !isPassed(evidence)) return verdict("waiting", reading && "running")
  if (reading === "pop") return verdict("consumed", "pop")
  return verdict("consumed", newest === undefined && accepted === undefined ? "filter" : undefined)
}
