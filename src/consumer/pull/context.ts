import type * as Effect from "effect/Effect"
import type { MessageQueue } from "../../model/Message.ts"
import { deadLetterPrefix, retryPrefix } from "../../protocol/names.ts"
import type { SendBack } from "../handling/sendBack.ts"
import type { Hold } from "./brokerLocks.ts"
import type { MakePuller } from "./pullRequest.ts"
import type { StartContext } from "./startOffsets.ts"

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

/** A queue as logs name it. */
export const labelOf = ({ unwrap }: QueueContext, queue: MessageQueue): string =>
  `${unwrap(queue.topic)} (${queue.brokerName}, queue ${queue.queueId})`

/** Whether the user subscribes to a group's failed messages, whose attempts and first topic are that group's. */
export const isFailureTopic = ({ member }: QueueContext, { topic }: MessageQueue): boolean =>
  member.subscriptions.has(topic) && (topic.startsWith(deadLetterPrefix) || topic.startsWith(retryPrefix))
