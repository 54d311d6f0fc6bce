import type * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import type { SendFailure } from "../errors.ts"
import type { Outcome, PendingMessage } from "./pendingMessage.ts"

/** Hears of a producer's sends, for metrics, health and the message trace. It never throws. */
export class SendObserver extends Context.Service<
  SendObserver,
  {
    /** A message was refused before it was sent. */
    readonly onRefused: (cause: Cause.Cause<SendFailure>) => void
    readonly onRequest: (latency: number) => void
    readonly onRetry: (message: PendingMessage) => void
    readonly onEnd: (message: PendingMessage, outcome: Outcome) => void
  }
>()("effect-rocketmq/producer/SendObserver") {}
