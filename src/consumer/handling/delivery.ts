/** The seam between how messages arrive and are settled, and how they are decoded, handled, traced and counted. */
import type * as Effect from "effect/Effect"
import type * as Stream from "effect/Stream"
import type { Background } from "../../runtime/background.ts"
import type { MessageQueue } from "../../model/Message.ts"
import type { Origin } from "../../protocol/Received.ts"
import type { QueueInfo } from "../../protocol/requests/callbacks.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import type { ByteBudget } from "./byteBudget.ts"
import type { Failure } from "./failure.ts"
import type { Problems } from "../group/problems.ts"
import type { Settings } from "../options.ts"

/** `"returned"` means that it was not tried, or that its handler was cut short: it must come again. */
export type Outcome = "handled" | "returned" | Failure

/** One message on its way to a handler. */
export interface Delivery {
  readonly stored: StoredMessage
  /** From 1. */
  readonly attempt: number
  /** Called once for each time that it is taken, after its handler has ended. */
  settle(outcome: Outcome): void
}

/** One call of a handler. */
export interface Job {
  /** Undefined for a retry of a topic that this consumer does not subscribe to, which fails. */
  readonly subscription: CheckedSubscription | undefined
  readonly origin: Origin
  /** At least one, and at most the subscription's `batchSize`. */
  readonly deliveries: ReadonlyArray<Delivery>
}

/** Messages that wait for a handler. Lanes take turns. */
export interface JobQueue {
  /** Undefined when it has nothing to run, after which it must be offered again. */
  take(): Job | undefined
}

export interface Handlers {
  /** Says that a jobQueue has something to run. Repeats are harmless. */
  readonly offer: (jobQueue: JobQueue) => void
  /** Interrupts the running handlers of one jobQueue. Their messages are settled as `"returned"`. */
  readonly interrupt: (jobQueue: JobQueue) => void
}

/** What a source works with. The group is registered with `Heartbeat`, and stays so until the source has closed. */
export interface Member {
  readonly settings: Settings
  readonly wireGroup: string
  /** By wire topic. */
  readonly subscriptions: ReadonlyMap<string, CheckedSubscription>
  readonly handlers: Handlers
  readonly budget: ByteBudget
  readonly problems: Problems
  /** Its fibers outlive the source's finalizers. */
  readonly background: Background
  /** Logs and counts a message once it is safely in the dead-letter topic. */
  readonly deadLettered: (delivery: Delivery, origin: Origin) => void
}

/**
 * Where a consumer's messages come from. Closing goes: `stop`; the running handlers end or are interrupted, and settle
 * their messages; then the finalizers of the scope that made the source, which must not wait on a TestClock.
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
  readonly reset: (offsets: ReadonlyMap<MessageQueue, number>) => Effect.Effect<void>
  /** The broker says that a member came or went. */
  readonly membersChanged: () => void
}
