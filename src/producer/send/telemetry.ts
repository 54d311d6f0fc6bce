import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import type { SendResult } from "../../model/Message.ts"
import { MessageKind } from "../../protocol/Trace.ts"
import * as Metrics from "../../runtime/metrics.ts"
import * as Series from "../../runtime/series.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import type { SendFailure } from "../errors.ts"
import { defaultRegion, MessageTrace } from "../MessageTrace.ts"
import { Settings } from "../options.ts"
import { SendObserver } from "./observer.ts"
import type { PendingMessage } from "./pendingMessage.ts"

const failureTags: ReadonlyArray<SendFailure["_tag"]> = [
  "InvalidNameError",
  "InvalidMessageError",
  "ClientClosedError",
  "NameServerUnavailableError",
  "TopicNotFoundError",
  "AccessDeniedError",
  "BrokerError",
  "UnsupportedFeatureError",
  "NotDurableError",
  "SendError",
]
// These say that the next send to the topic will probably fail too.
const unhealthyTags: ReadonlySet<SendFailure["_tag"]> = new Set([
  "TopicNotFoundError",
  "AccessDeniedError",
  "SendError",
])
// A service that a probe has taken out of rotation sends nothing more, so the problem must pass by itself.
const problemMillis = 10_000

const kindOf = ({ message, plan }: PendingMessage): number => {
  if (plan.special?.kind === "transaction") return MessageKind.Half
  return message.delayLevel === undefined && message.deliverAt === undefined ? MessageKind.Normal : MessageKind.Delayed
}

/** Turns a producer's sends into metrics, health problems and message trace records. */
export const makeObserver = Effect.gen(function* () {
  const { group } = yield* Settings
  const series = yield* Series.make({ group })
  const { background, guard, problems, report } = yield* Supervisor
  const trace = yield* MessageTrace
  const latency = series.distribution(Metrics.sendLatency)
  const countsOf = Series.byTopic((labels) => ({
    sent: series.count(Metrics.sent, labels),
    retries: series.count(Metrics.sendRetries, labels),
    failures: new Map(failureTags.map((tag) => [tag, series.count(Metrics.sendFailures, { ...labels, tag })])),
  }))
  // A message that is refused may not even have a topic.
  countsOf(Series.otherTopics)

  const subjectOf = ({ sendQueue }: PendingMessage): string => `${group} to ${sendQueue.route.plainTopic}`

  const countFailure = (cause: Cause.Cause<SendFailure>, topic: string): SendFailure | undefined => {
    const error = Result.getOrUndefined(Cause.findError(cause))
    const count = error && countsOf(topic).failures.get(error._tag)
    if (count !== undefined) count.total++
    else if (Cause.hasDies(cause)) report("a send", cause)
    return error
  }

  const record = guard("MessageTrace", (pending: PendingMessage, result: SendResult, success: boolean) => {
    const { bornAt, message, storedBy } = pending
    if (storedBy === undefined || !storedBy.traceOn) return
    trace.record({
      type: "Pub",
      time: bornAt,
      region: storedBy.region ?? defaultRegion,
      group,
      topic: result.queue.topic,
      messageId: result.messageId,
      tag: message.tag,
      keys: message.keys,
      storeHost: storedBy.address,
      bodyLength: pending.body.length,
      costMillis: background.epochMillis() - bornAt,
      kind: kindOf(pending),
      offsetMessageId: result.offsetMessageId,
      success,
    })
  })

  return SendObserver.of({
    onRefused: (cause) => countFailure(cause, Series.otherTopics),
    onRequest: (millis) => latency.add(millis),
    onRetry: ({ sendQueue }) => countsOf(sendQueue.route.plainTopic).retries.total++,
    onEnd: (pending, outcome) => {
      const { plainTopic } = pending.sendQueue.route
      if (Exit.isSuccess(outcome)) {
        countsOf(plainTopic).sent.total++
        if (problems.hasTemporary) problems.recover("SendsFailing", subjectOf(pending))
        if (trace.enabled && outcome.value !== undefined) record(pending, outcome.value, true)
        return
      }
      const error = countFailure(outcome.cause, plainTopic)
      if (error !== undefined && !pending.isInterrupted && unhealthyTags.has(error._tag)) {
        problems.raiseFor(problemMillis, { kind: "SendsFailing", subject: subjectOf(pending), message: error.message })
      }
      if (trace.enabled && pending.notDurable) record(pending, pending.notDurable.result, false)
    },
  })
})
