import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import * as Background from "../../runtime/background.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import { Health } from "../../model/Health.ts"
import type { SendResult } from "../../model/Message.ts"
import * as Metrics from "../../runtime/metrics.ts"
import { Namespace } from "../../naming/Namespace.ts"
import { MessageKind } from "../../protocol/Trace.ts"
import type { SendFailure } from "../errors.ts"
import { defaultRegion, MessageTrace } from "../MessageTrace.ts"
import type { PendingMessage } from "./pendingMessage.ts"
import type { ProducerSettings } from "../options.ts"
import type { SendObserver } from "./sender.ts"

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
export const makeObserver = Effect.fnUntraced(function* ({ group }: ProducerSettings) {
  const labels = { client: (yield* ClientConfig).clientId, group }
  const health = yield* Health
  const trace = yield* MessageTrace
  const { unwrap } = yield* Namespace
  const background = yield* Background.make
  const countSent = yield* Metrics.count(Metrics.sent, labels)
  const countRetries = yield* Metrics.count(Metrics.sendRetries, labels)
  const failureCounters = new Map<string, (count: number) => void>()
  for (const tag of failureTags)
    failureCounters.set(tag, yield* Metrics.count(Metrics.sendFailures, { ...labels, tag }))
  const countFailure = (error: SendFailure): void => failureCounters.get(error._tag)?.(1)

  const failingUntil = new Map<string, number>()
  const subjectOf = (topic: string): string => `${group} to ${unwrap(topic)}`
  const expiry = background.alarm(() => {
    for (const [topic, until] of failingUntil) {
      if (until > background.now()) expiry.setFor(until)
      else if (failingUntil.delete(topic)) background.fork(health.forget("SendsFailing", subjectOf(topic)))
    }
  })
  yield* Effect.addFinalizer(() =>
    Effect.forEach(failingUntil.keys(), (topic) => health.forget("SendsFailing", subjectOf(topic))),
  )

  const onFailure = ({ isInterrupted, message: { topic } }: PendingMessage, error: SendFailure): void => {
    countFailure(error)
    if (isInterrupted || !unhealthyTags.has(error._tag)) return
    if (!failingUntil.has(topic))
      background.fork(health.report({ kind: "SendsFailing", subject: subjectOf(topic), message: error.message }))
    failingUntil.set(topic, background.now() + problemMillis)
    expiry.setFor(background.now() + problemMillis)
  }

  const record = (pending: PendingMessage, result: SendResult, success: boolean): void => {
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
  }

  const observer: SendObserver = {
    onRequest: yield* Metrics.bind(Metrics.sendLatency, labels),
    onRetry: () => countRetries(1),
    onEnd: (pending, outcome) => {
      if (Exit.isFailure(outcome)) {
        const error = Cause.findError(outcome.cause)
        if (Result.isSuccess(error)) onFailure(pending, error.success)
        if (trace.enabled && pending.notDurable) record(pending, pending.notDurable.result, false)
        return
      }
      countSent(1)
      const { topic } = pending.message
      if (failingUntil.size > 0 && failingUntil.delete(topic))
        background.fork(health.clear("SendsFailing", subjectOf(topic)))
      if (trace.enabled && outcome.value !== undefined) record(pending, outcome.value, true)
    },
  }
  return { ...observer, countFailure }
})
