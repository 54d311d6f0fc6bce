import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import * as SubscriptionRef from "effect/SubscriptionRef"
import { compareQueues, type MessageQueue } from "../model/Message.ts"
import type { QueueInfo } from "../protocol/requests/callbacks.ts"
import { Member } from "./group/member.ts"

/**
 * Where a consumer's messages come from: pull or POP. To close, the consumer calls `stop`, lets the running handlers
 * settle their messages, and then closes the source's scope, whose finalizers must not wait on a TestClock.
 */
export interface Source {
  /** Stops asking the brokers for messages. */
  readonly stop: () => void
  /** For a source that should hold no messages while its handlers are paused. */
  readonly setPaused?: (paused: boolean) => void
  /** The queues of the subscribed topics that it reads, by wire names. */
  readonly assignments: Stream.Stream<ReadonlyArray<MessageQueue>>
  /** For admin tools, by wire names. */
  readonly progress: () => ReadonlyMap<MessageQueue, QueueInfo>
  /** Messages in its queues that it has not finished. */
  readonly lag: () => number
  /** Obeys an admin's reset. */
  readonly reset: (offsets: ReadonlyMap<MessageQueue, number>) => void
  /** The broker says that a member came or went. */
  readonly membersChanged: () => void
}

/** Joins each topic's queues into a source's `assignments`, which begins once every topic has been set. */
export const makeAssignments = Effect.gen(function* () {
  const { subscriptions } = yield* Member
  const byTopic = new Map<string, ReadonlyArray<MessageQueue>>()
  const revision = yield* SubscriptionRef.make(0)
  return {
    set: (topic: string, queues: ReadonlyArray<MessageQueue>): Effect.Effect<void> =>
      subscriptions.has(topic) && byTopic.set(topic, queues).size === subscriptions.size
        ? SubscriptionRef.update(revision, (count) => count + 1)
        : Effect.void,
    changes: SubscriptionRef.changes(revision).pipe(
      Stream.filter((count) => count > 0),
      Stream.mapArray(() => [[...byTopic.values()].flat().toSorted(compareQueues)]),
    ),
  }
})
