import type { Message } from "../model/Message.ts"
import { damagesBatches } from "./features.ts"

const proofMillis = 30_000

/** What a broker looks at in a lone message and not in a batch: a compacted topic needs a key, for example. */
export const kindOf = ({ keys, orderKey }: Message): number =>
  (keys?.some((key) => /[^\s\p{Cc}]/u.test(key)) ? 1 : 0) + (orderKey === undefined ? 0 : 2)

/** The kind of a delayed message, for example. Storing one proves nothing about the others. */
export const neverMerged = 4

/**
 * The kinds of message that one broker has lately stored alone in one topic. Only those may be merged, because a
 * broker accepts in a batch what it would refuse alone, and then never delivers it.
 */
export class MergeProof {
  readonly #provenUntil = [0, 0, 0, 0, 0]

  has(kind: number, now: number): boolean {
    return now < (this.#provenUntil[kind] ?? 0)
  }

  /** The broker stored a lone message of this kind. */
  add(kind: number, version: number, now: number): void {
    this.#provenUntil[kind] = damagesBatches(version) ? 0 : now + proofMillis
  }

  /** The broker failed, and may come back as another release. */
  clear(): void {
    this.#provenUntil.fill(0)
  }
}
