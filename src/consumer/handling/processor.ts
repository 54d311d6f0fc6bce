import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Scope from "effect/Scope"
import type { Background } from "../../runtime/background.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import { InvalidMessageError } from "../../model/errors.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import * as Metrics from "../../runtime/metrics.ts"
import { redact, redactCause } from "../../runtime/redact.ts"
import { printable, quote } from "../../model/text.ts"
import { deadLetterTopic } from "../../protocol/names.ts"
import { type Origin, receivedAsStored, toPlainReceived } from "../../protocol/Received.ts"
import { DeadLetter, failureOf, RetryLater } from "./failure.ts"
import { bodiesOf, throttled } from "./failureLog.ts"
import * as Inflater from "./inflater.ts"
import { waitLeft } from "./retryCopy.ts"
import type { Settings } from "../options.ts"
import type { Delivery, Job, Member } from "./delivery.ts"
import * as Telemetry from "./telemetry.ts"

/** A job while it runs. */
export interface Call extends Inflater.Holder {
  /** Those that are still to be settled. */
  deliveries: ReadonlyArray<Delivery>
  /** Why the runner interrupted it. */
  cutShort: "timeout" | "returned" | undefined
  /** What its handler was given. */
  messages: ReadonlyArray<ReceivedMessage>
}

/** Decodes a job's messages, runs its handler, and settles, counts and logs the result. */
export interface Processor {
  readonly begin: (job: Job) => Call
  readonly run: (call: Call) => Effect.Effect<unknown, unknown>
  readonly end: (call: Call, exit: Exit.Exit<unknown, unknown>) => void
  readonly describe: (call: Call) => string
  readonly deadLettered: Member["deadLettered"]
}

const describeMessage = ({ stored }: Delivery, origin: Origin): string => {
  const { messageId, queue, queueOffset, topic } = receivedAsStored(stored, origin)
  const via = queue.topic === topic ? "" : `${queue.topic} on `
  // The sender chooses the id, and can choose the topic that a retry names.
  return `message ${quote(messageId, 100)} of ${printable(topic.slice(0, 255))} (${via}${queue.brokerName}, queue ${queue.queueId}, offset ${queueOffset})`
}

const none: ReadonlyArray<never> = []

const notSubscribed = (): Effect.Effect<never, InvalidMessageError> =>
  new InvalidMessageError({ field: "topic", reason: "it is a retry of a topic that this member does not subscribe to" })

export const make = Effect.fnUntraced(function* (
  settings: Settings,
  ownRetryTopic: string,
  background: Background,
): Effect.fn.Return<Processor, never, ClientConfig | Telemetry.Services | Scope.Scope> {
  const { group } = settings
  const labels = { client: (yield* ClientConfig).clientId, group }
  const countHandled = yield* Metrics.count(Metrics.handled, labels)
  const countFailures = yield* Metrics.count(Metrics.handlerFailures, labels)
  const countDeadLetters = yield* Metrics.count(Metrics.deadLetters, labels)
  const observe = yield* Telemetry.make(group)
  const inflater = Inflater.make(settings.maxBufferedBytes)
  const warn = throttled(background, Effect.logWarning)
  const alert = throttled(background, Effect.logError)

  const fail = (
    deliveries: ReadonlyArray<Delivery>,
    origin: Origin,
    cause: Cause.Cause<unknown>,
    messages: ReadonlyArray<ReceivedMessage> = none,
  ): void => {
    const [first] = deliveries
    if (first === undefined) return
    countFailures(deliveries.length)
    const error = Cause.squash(cause)
    if (!(error instanceof RetryLater)) {
      const others = deliveries.length > 1 ? ` and ${deliveries.length - 1} more` : ""
      warn(() => [
        `Group ${group} failed attempt ${first.attempt} at ${describeMessage(first, origin)}${others}`,
        error instanceof DeadLetter ? redact(error.reason, bodiesOf(messages)) : redactCause(cause, bodiesOf(messages)),
      ])
    }
    for (const delivery of deliveries) delivery.settle(failureOf(cause, delivery.attempt >= settings.maxAttempts))
  }

  // In place, a message waits its whole time at once.
  const isStillWaiting = ({ attempt, stored }: Delivery): boolean =>
    stored.topic === ownRetryTopic && attempt === stored.reconsumeTimes + 1 && waitLeft(stored) > 0

  const keepWaiting = (delivery: Delivery): void =>
    delivery.settle({ deadLetter: false, delayMillis: waitLeft(delivery.stored), isOnlyWaiting: true })

  const decode = (
    { subscription }: Job,
    received: Effect.Effect<ReceivedMessage, InvalidMessageError>,
  ): Effect.Effect<ReceivedMessage, InvalidMessageError> =>
    subscription?.decode === undefined ? received : Effect.flatMap(received, subscription.decode)

  const handle = (call: Call, messages: ReadonlyArray<ReceivedMessage>): Effect.Effect<unknown, unknown> => {
    const handler = call.job.subscription?.handle ?? notSubscribed
    call.messages = messages
    if (observe === undefined) return handler(messages)
    return observe(
      messages,
      Effect.suspend(() => handler(messages)),
      () => call.cutShort === "timeout",
    )
  }

  // A message that cannot be decoded fails alone. In order, it and those after it wait for those before it.
  const runBatch = Effect.fnUntraced(function* (call: Call) {
    const { deliveries, origin } = call.job
    const exits = yield* Effect.forEach(yield* inflater.open(call), (received) =>
      Effect.exit(decode(call.job, received)),
    )
    const firstBad = exits.findIndex(Exit.isFailure)
    const count = settings.ordered && firstBad !== -1 ? Math.max(firstBad, 1) : exits.length
    const messages: Array<ReceivedMessage> = []
    call.deliveries = deliveries.filter((delivery, index) => {
      const exit = exits[index]
      if (exit === undefined || index >= count) delivery.settle("returned")
      else if (isStillWaiting(delivery)) keepWaiting(delivery)
      else if (Exit.isFailure(exit)) fail([delivery], origin, exit.cause)
      else return messages.push(exit.value) > 0
      return false
    })
    if (messages.length > 0) yield* handle(call, messages)
  })

  return {
    begin: (job) => ({ job, deliveries: job.deliveries, cutShort: undefined, messages: none, inflated: none }),
    run: (call) =>
      Effect.suspend(() => {
        const { subscription, deliveries, origin } = call.job
        const only = deliveries.length === 1 ? deliveries[0] : undefined
        if (only !== undefined && isStillWaiting(only)) {
          call.deliveries = none
          return Effect.sync(() => keepWaiting(only))
        }
        const plain = only && toPlainReceived(only.stored, origin, only.attempt)
        if (plain === undefined) return runBatch(call)
        if (subscription?.decode === undefined) return handle(call, [plain])
        return Effect.flatMapEager(subscription.decode(plain), (message) => handle(call, [message]))
      }),
    end: (call, exit) => {
      const { cutShort, deliveries, job } = call
      inflater.release(call)
      if (Exit.isSuccess(exit)) {
        countHandled(deliveries.length)
        for (const delivery of deliveries) delivery.settle("handled")
      } else if (cutShort === "returned") {
        for (const delivery of deliveries) delivery.settle("returned")
      } else if (cutShort === "timeout") {
        const timeout = new Cause.TimeoutError(`the handler passed its handlerTimeout of ${settings.handlerTimeout} ms`)
        fail(deliveries, job.origin, Cause.fail(timeout))
      } else {
        fail(deliveries, job.origin, exit.cause, call.messages)
      }
    },
    describe: ({ job }) =>
      job.deliveries
        .slice(0, 1)
        .map((first) => describeMessage(first, job.origin))
        .join(),
    deadLettered: (delivery, origin) => {
      countDeadLetters(1)
      alert(() => [
        `Group ${group} gave up on ${describeMessage(delivery, origin)} at attempt ${delivery.attempt}, and moved it to ${deadLetterTopic(group)}`,
      ])
    },
  }
})
