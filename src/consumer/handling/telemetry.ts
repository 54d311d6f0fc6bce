import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import * as Random from "effect/Random"
import type * as Tracer from "effect/Tracer"
import { ClientConfig, type ClientSettings } from "../../model/ClientConfig.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import { printable } from "../../model/text.ts"
import { defaultRegion, MessageTrace } from "../../producer/MessageTrace.ts"
import { Property } from "../../protocol/Properties.ts"
import { ConsumeOutcome, type TraceRecord } from "../../protocol/Trace.ts"
import { redactCause } from "../../runtime/redact.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { fromTraceParent, isTracing, traceParentProperty } from "../../runtime/tracing.ts"
import { bodiesOf } from "./failure.ts"

export type Services = ClientConfig | MessageTrace | Supervisor

type Handling = Effect.Effect<unknown, unknown>

/** Runs a handler under whatever tracing is switched on. */
export type Observe = (
  messages: ReadonlyArray<ReceivedMessage>,
  handling: Handling,
  timedOut: () => boolean,
) => Handling

const senderOf = (message: ReceivedMessage): Tracer.ExternalSpan | undefined =>
  fromTraceParent(message.properties[traceParentProperty])

const attributesOf = (
  config: ClientSettings,
  group: string,
  first: ReceivedMessage,
  count: number,
): Record<string, unknown> => {
  const ofOne = {
    "messaging.message.id": first.messageId,
    "messaging.message.body.size": first.body.length,
    "messaging.rocketmq.message.tag": first.tag,
    "messaging.rocketmq.message.keys": first.keys.length > 0 ? first.keys : undefined,
    "messaging.rocketmq.message.group": first.orderKey,
  }
  const all = {
    "messaging.system": "rocketmq",
    "messaging.operation.name": "process",
    "messaging.operation.type": "process",
    "messaging.destination.name": first.topic,
    "messaging.destination.partition.id": `${first.queue.brokerName}#${first.queue.queueId}`,
    "messaging.consumer.group.name": group,
    "messaging.client.id": config.clientId,
    "messaging.rocketmq.namespace": config.namespace || config.namespaceV2 || undefined,
    ...(count === 1 ? ofOne : { "messaging.batch.message_count": count }),
  }
  return Object.fromEntries(Object.entries(all).filter(([, value]) => value !== undefined))
}

const errorType = (cause: Cause.Cause<unknown>, timedOut: boolean): string => {
  const error = Cause.squash(cause)
  if (timedOut) return "TimeoutError"
  return Predicate.hasProperty(error, "_tag") ? String(error._tag) : error instanceof Error ? error.name : "_OTHER"
}

/** Undefined when nothing traces, so that the hot path pays nothing. */
export const make = Effect.fnUntraced(function* (
  group: string,
): Effect.fn.Return<Observe | undefined, never, Services> {
  const config = yield* ClientConfig
  const trace = yield* MessageTrace
  const record = (yield* Supervisor).guard("MessageTrace", (one: TraceRecord) => trace.record(one))
  const clock = yield* Clock.Clock
  const hasTracer = yield* Effect.withFiber((fiber) => Effect.succeed(isTracing(fiber)))
  const idPrefix = (yield* Random.nextIntBetween(0, 2 ** 48)).toString(16)
  let calls = 0

  // One message continues its sender's trace. A batch has many senders, so it links to each.
  const inSpan: Observe = (messages, handling, timedOut) => {
    const [first] = messages
    if (first === undefined) return handling
    const senders = messages.flatMap((message) => senderOf(message) ?? [])
    const options: Tracer.SpanOptions = {
      kind: "consumer",
      parent: messages.length === 1 ? senders[0] : undefined,
      links: senders.map((span) => ({ span, attributes: {} })),
      attributes: attributesOf(config, group, first, messages.length),
      captureStackTrace: false,
    }
    // The span gets a redacted copy of a failure, and the consumer gets the failure itself.
    let failure: Cause.Cause<unknown> | undefined
    return handling.pipe(
      Effect.catchCause((cause) => {
        failure = cause
        return Effect.andThen(
          Effect.annotateCurrentSpan("error.type", errorType(cause, timedOut())),
          Effect.failCause(redactCause(cause, bodiesOf(messages))),
        )
      }),
      Effect.withSpan(`process ${printable(first.topic)}`, options),
      Effect.catchCause((cause) => Effect.failCause(failure ?? cause)),
    )
  }

  const recorded: Observe = (messages, handling, timedOut) => {
    const traced = messages.filter((message) => message.systemProperties[Property.TraceOn] !== "false")
    const common = { group, requestId: `${idPrefix}-${++calls}`, time: clock.currentTimeMillisUnsafe() }
    for (const { attempt, keys, messageId, systemProperties } of traced) {
      const region = systemProperties[Property.Region] ?? defaultRegion
      record({ ...common, type: "SubBefore", keys, messageId, region, retries: attempt - 1 })
    }
    return Effect.onExit(handling, (exit) =>
      Effect.sync(() => {
        const success = Exit.isSuccess(exit)
        const failure = Exit.hasDies(exit) ? ConsumeOutcome.Exception : ConsumeOutcome.Failed
        const outcome = success ? ConsumeOutcome.Success : timedOut() ? ConsumeOutcome.Timeout : failure
        const costMillis = clock.currentTimeMillisUnsafe() - common.time
        for (const { keys, messageId } of traced) {
          record({ ...common, type: "SubAfter", keys, messageId, costMillis, success, outcome })
        }
      }),
    )
  }

  if (!trace.enabled) return hasTracer ? inSpan : undefined
  if (!hasTracer) return recorded
  return (messages, handling, timedOut) => inSpan(messages, recorded(messages, handling, timedOut), timedOut)
})
