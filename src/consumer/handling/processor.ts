import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import type * as Scope from "effect/Scope"
import type { RouteCache } from "../../cluster/RouteCache.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import { InvalidMessageError } from "../../model/errors.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import { printable, quote } from "../../model/text.ts"
import { deadLetterTopic } from "../../protocol/names.ts"
import { type Origin, receivedAsStored, toPlainReceived } from "../../protocol/Received.ts"
import { pauseAfter } from "../../runtime/backoff.ts"
import * as Metrics from "../../runtime/metrics.ts"
import { redact, redactCause } from "../../runtime/redact.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { throttled } from "../../runtime/throttle.ts"
import { Member } from "../group/member.ts"
import type { Peers } from "../group/peers.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import type { Delivery, Job, Outcome } from "./delivery.ts"
import { bodiesOf, DeadLetter, failureOf, RetryLater, runHandler } from "./failure.ts"
import * as Inflater from "./inflater.ts"
import * as Telemetry from "./telemetry.ts"
import * as Triage from "./triage.ts"

/** A job while it runs. */
export interface Run extends Inflater.Holder {
  /** Those that are still to be settled. */
  deliveries: ReadonlyArray<Delivery>
  /** Why the runner interrupted it. */
  cutShort: "timeout" | "returned" | undefined
  /** What its handler was given. */
  messages: ReadonlyArray<ReceivedMessage>
}

/** Decodes a job's messages, runs its handler, and settles, counts and logs the result. */
export class Processor extends Context.Service<
  Processor,
  {
    readonly begin: (job: Job) => Run
    readonly process: (run: Run) => Effect.Effect<unknown, unknown, Scope.Scope>
    readonly end: (run: Run, exit: Exit.Exit<unknown, unknown>) => void
    readonly describe: (run: Run) => string
    /** Logs and counts a message once it is safely in the dead-letter topic. */
    readonly deadLettered: (delivery: Delivery, origin: Origin) => void
  }
>()("effect-rocketmq/consumer/Processor") {}

type Services = Member | Peers | RouteCache | Telemetry.Services | Scope.Scope

const describeMessage = ({ stored }: Delivery, origin: Origin): string => {
  const { messageId, queue, queueOffset, topic } = receivedAsStored(stored, origin)
  const via = queue.topic === topic ? "" : `${queue.topic} on `
  // The sender chooses the id, and can choose the topic that a retry names.
  return `message ${quote(messageId, 100)} of ${printable(topic.slice(0, 255))} (${via}${queue.brokerName}, queue ${queue.queueId}, offset ${queueOffset})`
}

const none: ReadonlyArray<never> = []

export const make: Effect.Effect<Processor["Service"], never, Services> = Effect.gen(function* () {
  const { settings } = yield* Member
  const { background, report } = yield* Supervisor
  const triage = yield* Triage.make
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

  const handle = (run: Run, messages: ReadonlyArray<ReceivedMessage>): Effect.Effect<unknown, unknown, Scope.Scope> => {
    // Triage lets no message through without one.
    const handler = (run.job.subscription as CheckedSubscription).handle
    run.messages = messages
    if (observe === undefined) return handler(messages)
    return observe(
      messages,
      Effect.suspend(() => runHandler(handler(messages))),
      () => run.cutShort === "timeout",
    )
  }

  /** What runs in place of the handler. With no `message`, the body could not even be inflated. */
  const refuse = (
    { origin, subscription }: Job,
    { attempt, stored }: Delivery,
    error: InvalidMessageError,
    message?: ReceivedMessage,
  ): Effect.Effect<unknown, unknown, Scope.Scope> => {
    const onInvalid = subscription?.onInvalid
    if (onInvalid === undefined) return Effect.fail(error)
    return Effect.suspend(() => runHandler(onInvalid(error, message ?? receivedAsStored(stored, origin, attempt))))
  }

  // Only a swapped service can throw here, and that is no failure of the message.
  const returnLater = (run: Run, defect: unknown): Effect.Effect<never> => {
    report("reading a message", Cause.die(defect))
    run.cutShort = "returned"
    return Effect.delay(Effect.interrupt, pauseAfter(1))
  }

  // A message that cannot be handled is settled alone. In an ordered group, the messages before it go first.
  const runBatch = Effect.fnUntraced(function* (run: Run) {
    const { job } = run
    const { deliveries, origin } = job
    const isPlain = deliveries.every((delivery) => triage.isForHandler(job, delivery))
    const [decided, opened] = yield* Effect.catchDefect(
      Effect.all([isPlain ? Effect.succeed(none) : triage.decide(job), inflater.open(run)]),
      (defect) => returnLater(run, defect),
    )
    // A message for the handler, or what takes the handler's place.
    type Step =
      | { readonly message: ReceivedMessage }
      | { readonly instead: Effect.Effect<unknown, unknown, Scope.Scope> }
      | { readonly outcome: Outcome }
    const steps = yield* Effect.forEach(opened, (received, index): Effect.Effect<Step> => {
      const [outcome, delivery] = [decided[index], deliveries[index] as Delivery]
      if (outcome instanceof InvalidMessageError) return Effect.succeed({ instead: Effect.fail(outcome) })
      if (outcome !== undefined) return Effect.succeed({ outcome })
      if (Result.isFailure(received)) return Effect.succeed({ instead: refuse(job, delivery, received.failure) })
      return Effect.suspend(
        () => job.subscription?.decode?.(received.success) ?? Effect.succeed(received.success),
      ).pipe(
        Effect.match({
          onSuccess: (message) => ({ message }),
          onFailure: (error) => ({ instead: refuse(job, delivery, error, received.success) }),
        }),
        Effect.catchDefect((defect) => Effect.succeed({ instead: Effect.die(defect) })),
      )
    })
    const firstBad = steps.findIndex((step) => !("message" in step))
    const count = settings.ordered && firstBad !== -1 ? Math.max(firstBad, 1) : steps.length
    const messages: Array<ReceivedMessage> = []
    for (const [index, delivery] of deliveries.entries()) {
      const step = (index < count && steps[index]) || { outcome: "returned" as const }
      if ("message" in step) {
        messages.push(step.message)
        continue
      }
      const exit = "instead" in step ? yield* Effect.exit(step.instead) : undefined
      run.deliveries = run.deliveries.filter((other) => other !== delivery)
      if (exit !== undefined && Exit.isFailure(exit)) fail([delivery], origin, exit.cause)
      else delivery.settle("outcome" in step ? step.outcome : "handled")
    }
    return messages.length > 0 ? yield* handle(run, messages) : undefined
  })

  return {
    begin: (job) => ({ job, deliveries: job.deliveries, cutShort: undefined, messages: none, inflated: none }),
    process: (run) =>
      Effect.suspend(() => {
        const { subscription, deliveries, origin } = run.job
        const only = deliveries.length === 1 ? deliveries[0] : undefined
        if (only === undefined || !triage.isForHandler(run.job, only)) return runBatch(run)
        let plain: ReceivedMessage | undefined
        try {
          plain = toPlainReceived(only.stored, origin, only.attempt)
        } catch (defect) {
          return returnLater(run, defect)
        }
        if (plain === undefined) return runBatch(run)
        if (subscription?.decode === undefined) return handle(run, [plain])
        return Effect.matchCauseEffectEager(subscription.decode(plain), {
          onSuccess: (message) => handle(run, [message]),
          onFailure: (cause) => Effect.catch(Effect.failCause(cause), (error) => refuse(run.job, only, error, plain)),
        })
      }),
    end: (run, exit) => {
      const { cutShort, deliveries, job } = run
      inflater.release(run)
      if (Exit.isSuccess(exit)) {
        countHandled(deliveries.length)
        for (const delivery of deliveries) delivery.settle("handled")
      } else if (cutShort === "returned") {
        for (const delivery of deliveries) delivery.settle("returned")
      } else if (cutShort === "timeout") {
        const timeout = new Cause.TimeoutError(
          `the handler ran longer than its handlerTimeout of ${settings.handlerTimeout} ms`,
        )
        fail(deliveries, job.origin, Cause.fail(timeout))
      } else {
        fail(deliveries, job.origin, exit.cause, run.messages)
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
