/** What passes between a source of messages and the handlers. */
import type { Origin } from "../../protocol/Received.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import type { Failure } from "./failure.ts"

/** `"returned"` means that it was not tried, or that its handler was cut short: it must come again. */
export type Outcome = "handled" | "returned" | Failure

/** What holds the messages of one queue, or of one broker's pops, until they are finished. */
export interface Holder {
  readonly origin: Origin
  /** Undefined for a retry of a topic that this consumer does not subscribe to. */
  subscriptionOf(stored: StoredMessage): CheckedSubscription | undefined
  /** False once it is stopped, and while an ordered queue's lock is in doubt. */
  mayRun(): boolean
  /** Whether it has no memory for more messages until some have run. */
  isFull(): boolean
  /** These were taken for a handler. */
  started(deliveries: ReadonlyArray<Delivery>): void
}

/** One message on its way to a handler. */
export interface Delivery {
  readonly stored: StoredMessage
  readonly holder: Holder
  /** From 1. */
  readonly attempt: number
  /** When it came from the broker, in `Background.now`. */
  readonly arrivedAt: number
  /** Whether it has waited here for the rest of a long `retryAfter`. */
  readonly hasWaited?: boolean
  /** Called once for each time that it is taken, after its handler has ended. */
  settle(outcome: Outcome): void
}

/** At least one. */
export type Deliveries = readonly [Delivery, ...ReadonlyArray<Delivery>]

/** The messages of one holder and one topic that wait for a handler. Job queues take turns. */
export interface JobQueue {
  readonly holder: Holder
  /** The wire name of the subscribed topic, or else empty. */
  readonly topic: string
  /** How many could start now, and the first of them. */
  readonly size: number
  readonly first: Delivery | undefined
  /** Up to that many, for one call of a handler. After undefined, it must be offered again. */
  take(most: number): Deliveries | undefined
}
