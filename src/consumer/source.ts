import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import * as SubscriptionRef from "effect/SubscriptionRef"
import type {
  AccessDeniedError,
  BrokerError,
  ClientClosedError,
  InvalidConfigError,
  UnsupportedFeatureError,
} from "../model/errors.ts"
import { compareQueues, type MessageQueue } from "../model/Message.ts"
import type { QueueInfo } from "../protocol/requests/callbacks.ts"
import type { Backlog } from "./group/counts.ts"
import { Member } from "./group/member.ts"
import type { CheckedSubscription } from "./group/subscriptions.ts"

/** A lite topic that this member reads. */
export interface LiteSubscription {
  /** Succeeds when another member of an exclusive group has taken it. This member then reads it no more. */
  readonly evicted: Effect.Effect<void>
}

/** Reads a lite topic until the scope closes. A group that is new to it reads it from its start. */
export type SubscribeLite = (
  name: string,
) => Effect.Effect<
  LiteSubscription,
  AccessDeniedError | BrokerError | ClientClosedError | InvalidConfigError,
  Scope.Scope
>

export type SourceError = InvalidConfigError | UnsupportedFeatureError

/**
 * Where a consumer's messages come from: pull, POP or lite topics. To close, the consumer calls `stop`, lets the running handlers
 * settle their messages, and then closes the source's scope, whose finalizers must not wait on a TestClock.
 */
export interface Source extends Backlog {
  /** Starts to read a subscription's topic, and follows its queues while the scope lasts. */
  readonly open: (subscription: CheckedSubscription) => Effect.Effect<void, SourceError, Scope.Scope>
  /** Stops asking the brokers for a topic's messages, or for any. The result waits until no more handlers are to start. */
  readonly stop: (topic?: string) => Effect.Effect<void>
  /** Commits a stopped topic, and lets its queues go. */
  readonly release: (topic: string) => Effect.Effect<void>
  /** Whether it reads a topic from this broker, and every request for that keeps failing. */
  readonly isFailing: (topic: string, brokerName: string) => boolean
  readonly subscribeLite?: SubscribeLite
  /** For a source that should hold no messages while its handlers are paused. */
  readonly setPaused?: (paused: boolean) => void
  /** The queues of the subscribed topics that it reads, by wire names. */
  readonly assignments: Stream.Stream<ReadonlyArray<MessageQueue>>
  /** For admin tools, by wire names. */
  readonly progress: () => ReadonlyMap<MessageQueue, QueueInfo>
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
  const publish = Effect.suspend(() =>
    byTopic.size === subscriptions.size ? SubscriptionRef.update(revision, (count) => count + 1) : Effect.void,
  )
  return {
    set: (topic: string, queues: ReadonlyArray<MessageQueue>): Effect.Effect<void> =>
      subscriptions.has(topic) && byTopic.set(topic, queues) ? publish : Effect.void,
    remove: (topic: string): Effect.Effect<void> => (byTopic.delete(topic) ? publish : Effect.void),
    changes: SubscriptionRef.changes(revision).pipe(
      Stream.filter((count) => count > 0),
      Stream.mapArray(() => [[...byTopic.values()].flat().toSorted(compareQueues)]),
    ),
  }
})
