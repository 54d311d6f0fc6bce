/** What passes between a source of messages and the handlers. */
import type { Origin } from "../../protocol/Received.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import type { Failure } from "./failure.ts"

/** `"returned"` means that it was not tried, or that its handler was cut short: it must come again. */
export type Outcome = "handled" | "returned" | Failure

/** One message on its way to a handler. */
export interface Delivery {
  readonly stored: StoredMessage
  /** From 1. */
  readonly attempt: number
  /** Whether it has waited here for the rest of a long `retryAfter`. */
  readonly hasWaited?: boolean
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

/** Messages that wait for a handler. Job queues take turns. */
export interface JobQueue {
  /** Undefined when it has nothing to run, after which it must be offered again. */
  take(): Job | undefined
}
