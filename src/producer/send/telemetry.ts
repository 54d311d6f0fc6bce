import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import { ClientConfig } from "../../model/ClientConfig.ts"
import type { SendResult } from "../../model/Message.ts"
import { MessageKind } from "../../protocol/Trace.ts"
import * as Metrics from "../../runtime/metrics.ts"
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
  const labels = { client: (yield* ClientConfig).clientId, group }
  const { background, guard, problems, report } = yield* Supervisor
  const trace = yield* MessageTrace
  const countSent = yield* Metrics.count(Metrics.sent, labels)
  const countRetries = yield* Metrics.count(Metrics.sendRetries, labels)
  const failureCounters = new Map<string, (count: number) => void>()
  for (const tag of failureTags)
    failureCounters.set(tag, yield* Metrics.count(Metrics.sendFailures, { ...labels, tag }))
  const subjectOf = ({ sendQueue }: PendingMessage): string => `${group} to ${sendQueue.route.plainTopic}`

  const countFailure = (cause: Cause.Cause<SendFailure>): SendFailure | undefined => {
    const error = Result.getOrUndefined(Cause.findError(cause))
    if (error !== undefined) failureCounters.get(error._tag)?.(1)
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
    onRefused: countFailure,
    onRequest: yield* Metrics.bind(Metrics.sendLatency, labels),
    onRetry: () => countRetries(1),
    onEnd: (pending, outcome) => {
      if (Exit.isSuccess(outcome)) {
        countSent(1)
        if (problems.hasTemporary) problems.recover("SendsFailing", subjectOf(pending))
        if (trace.enabled && outcome.value !== undefined) record(pending, outcome.value, true)
        return
      }
      const error = countFailure(outcome.cause)
      if (error !== undefined && !pending.isInterrupted && unhealthyTags.has(error._tag)) {
        problems.raiseFor(problemMillis, { kind: "SendsFailing", subject: subjectOf(pending), message: error.message })
      }
      if (trace.enabled && pending.notDurable) record(pending, pending.notDurable.result, false)
    },
  })
})
