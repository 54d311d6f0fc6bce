/** Tells of failed handlers and dead letters: to the log, the metrics, Effect's ErrorReporter and a test's fake cluster. */
import * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Tracer from "effect/Tracer"
import { ClientConfig, type ClientSettings } from "../../model/ClientConfig.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import { printable, quote } from "../../model/text.ts"
import { reportError } from "../../model/unstable.ts"
import { deadLetterTopic } from "../../protocol/names.ts"
import { receivedAsStored } from "../../protocol/Received.ts"
import { redact, redactCause } from "../../runtime/redact.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { throttled } from "../../runtime/throttle.ts"
import { Member } from "../group/member.ts"
import type { Deliveries, Delivery } from "./delivery.ts"
import { bodiesOf, DeadLetter, RetryLater } from "./failure.ts"

/** A run of a handler that failed. */
export interface HandlerFailure {
  readonly group: string
  /** For a batch, its first message. */
  readonly message: ReceivedMessage
  readonly messages: ReadonlyArray<ReceivedMessage>
  readonly cause: Cause.Cause<unknown>
}

/** Who hears of each failure of a client's handlers. */
export const failureListeners = new WeakMap<ClientSettings, (failure: HandlerFailure) => void>()

/** What a handler ran with. */
export interface Circumstances {
  readonly context: Context.Context<never>
  /** Empty if no handler ran. */
  readonly messages: ReadonlyArray<ReceivedMessage>
  readonly span: Tracer.AnySpan | undefined
}

const asStored = ({ attempt, holder, stored }: Delivery): ReceivedMessage =>
  receivedAsStored(stored, holder.origin, attempt)

export const describeMessage = (delivery: Delivery): string => {
  const { messageId, queue, queueOffset, topic } = asStored(delivery)
  const via = queue.topic === topic ? "" : `${queue.topic} on `
  // The sender chooses the id, and can choose the topic that a retry names.
  return `message ${quote(messageId, 100)} of ${printable(topic.slice(0, 255))} (${via}${queue.brokerName}, queue ${queue.queueId}, offset ${queueOffset})`
}

export const make = Effect.gen(function* () {
  const { countsOf, settings } = yield* Member
  const { background, guard } = yield* Supervisor
  const config = yield* ClientConfig
  const { group } = settings
  const warn = throttled(background, Effect.logWarning)
  const alert = throttled(background, Effect.logError)

  return {
    failed: guard(
      "the report of a failure",
      (deliveries: Deliveries, cause: Cause.Cause<unknown>, { context, messages, span }: Circumstances) => {
        const [first] = deliveries
        const error = Cause.squash(cause)
        const listener = failureListeners.get(config)
        if (listener !== undefined) {
          const message = messages[0] ?? asStored(first)
          listener({ group, message, messages: messages.length > 0 ? messages : [message], cause })
        }
        if (Cause.hasDies(cause)) {
          const report = reportError(Cause.fromReasons(cause.reasons.filter(Cause.isDieReason)))
          background.fork(Effect.setContext(span ? Effect.withParentSpan(report, span) : report, context))
        }
        if (error instanceof RetryLater) return
        const others = deliveries.length > 1 ? ` and ${deliveries.length - 1} more` : ""
        const line = (): [string, unknown] => [
          `Group ${group} failed attempt ${first.attempt} at ${describeMessage(first)}${others}`,
          error instanceof DeadLetter
            ? redact(error.reason, bodiesOf(messages))
            : redactCause(cause, bodiesOf(messages)),
        ]
        warn(line, span)
      },
    ),
    /** Once a message is safely in the dead-letter topic. */
    deadLettered: (delivery: Delivery): void => {
      countsOf(delivery.holder.subscriptionOf(delivery.stored)).deadLetters.total++
      alert(() => [
        `Group ${group} gave up on ${describeMessage(delivery)} at attempt ${delivery.attempt}, and moved it to ${deadLetterTopic(group)}`,
      ])
    },
  }
})
