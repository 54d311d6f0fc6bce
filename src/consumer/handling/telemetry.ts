import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import * as Random from "effect/Random"
import type * as Scope from "effect/Scope"
import * as Tracer from "effect/Tracer"
import { ClientConfig, type ClientSettings } from "../../model/ClientConfig.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import { printable } from "../../model/text.ts"
import { defaultRegion, MessageTrace } from "../../producer/MessageTrace.ts"
import { serverAttributes } from "../../protocol/OffsetId.ts"
import { Property } from "../../protocol/Properties.ts"
import { ConsumeOutcome, type TraceRecord } from "../../protocol/Trace.ts"
import { redactCause } from "../../runtime/redact.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import {
  fromTraceParent,
  HandledProperties,
  hasTraceContext,
  isTracing,
  traceParentProperty,
  withoutUndefined,
} from "../../runtime/tracing.ts"
import { bodiesOf, isPostponed, runHandler } from "./failure.ts"

export type Services = ClientConfig | MessageTrace | Supervisor

type Handling = Effect.Effect<unknown, unknown>

/** What tracing needs of one call of a handler. */
export interface Run {
  readonly messages: ReadonlyArray<ReceivedMessage>
  readonly cutShort: "timeout" | "returned" | undefined
  /** The handler's span or, with no tracer, the sender's. */
  span: Tracer.AnySpan | undefined
}

/** Runs a handler under whatever tracing is switched on. Undefined if nothing traces these messages. */
export type Observe = (
  run: Run,
  handler: (messages: ReadonlyArray<ReceivedMessage>) => Effect.Effect<unknown, unknown, Scope.Scope>,
) => Handling | undefined

const senderOf = (message: ReceivedMessage): Tracer.ExternalSpan | undefined =>
  fromTraceParent(message.properties[traceParentProperty])

const typeOf = ({ orderKey, systemProperties: system }: ReceivedMessage): string => {
  if (system[Property.ProducerGroup] !== undefined) return "transaction"
  const isDelayed = (system[Property.DeliverAt] ?? system[Property.DelayLevel]) !== undefined
  return isDelayed && system[Property.RetryTopic] === undefined ? "delay" : orderKey === undefined ? "normal" : "fifo"
}

const attributesOf = (
  config: ClientSettings,
  group: string,
  first: ReceivedMessage,
  count: number,
): Record<string, unknown> => {
  const one = count === 1 ? first : undefined
  const type = one && typeOf(one)
  const attributes = withoutUndefined({
    "messaging.system": "rocketmq",
    "messaging.operation.name": "process",
    "messaging.operation.type": "process",
    "messaging.destination.name": first.topic,
    "messaging.destination.partition.id": `${first.queue.brokerName}#${first.queue.queueId}`,
    "messaging.consumer.group.name": group,
    "messaging.client.id": config.clientId,
    "messaging.rocketmq.namespace": config.namespace || config.namespaceV2 || undefined,
    "messaging.batch.message_count": one ? undefined : count,
    "messaging.message.id": one?.messageId,
    "messaging.message.body.size": one?.body.length,
    "messaging.rocketmq.message.type": type,
    "messaging.rocketmq.message.tag": one?.tag,
    "messaging.rocketmq.message.keys": one?.keys.length ? one.keys : undefined,
    "messaging.rocketmq.message.group": one?.orderKey,
    "messaging.rocketmq.message.delivery_timestamp":
      (type === "delay" && Number(first.systemProperties[Property.DeliverAt])) || undefined,
  })
  for (const [name, value] of serverAttributes(first.offsetMessageId)) attributes[name] = value
  return attributes
}

const errorType = (cause: Cause.Cause<unknown>): string => {
  const error = Cause.squash(cause)
  return Predicate.hasProperty(error, "_tag") ? String(error._tag) : error instanceof Error ? error.name : "_OTHER"
}

export const make = Effect.fnUntraced(function* (group: string): Effect.fn.Return<Observe, never, Services> {
  const config = yield* ClientConfig
  const trace = yield* MessageTrace
  const record = (yield* Supervisor).guard("MessageTrace", (one: TraceRecord) => trace.record(one))
  const clock = yield* Clock.Clock
  const hasTracer = yield* Effect.withFiber((fiber) => Effect.succeed(isTracing(fiber)))
  const idPrefix = (yield* Random.nextIntBetween(0, 2 ** 48)).toString(16)
  let calls = 0

  // The span gets a redacted copy of a failure, and the consumer gets the failure itself.
  const endSpan = ({ cutShort, messages }: Run, span: Tracer.Span, exit: Exit.Exit<unknown, unknown>): void => {
    if (Exit.isSuccess(exit) || isPostponed(exit.cause)) return span.end(clock.currentTimeNanosUnsafe(), Exit.void)
    const cause =
      cutShort === "timeout" ? Cause.fail(new Cause.TimeoutError("the handler passed its handlerTimeout")) : exit.cause
    if (cutShort !== "returned") span.attribute("error.type", errorType(cause))
    span.end(clock.currentTimeNanosUnsafe(), Exit.failCause(redactCause(cause, bodiesOf(messages))))
  }

  // One message continues its sender's trace. A batch has many senders, so it links to each.
  const inSpan = (run: Run, first: ReceivedMessage, handling: Handling): Handling => {
    const { messages } = run
    const senders = messages.flatMap((message) => senderOf(message) ?? [])
    const options: Tracer.SpanOptionsNoTrace = {
      kind: "consumer",
      parent: messages.length === 1 ? senders[0] : undefined,
      links: senders.map((span) => ({ span, attributes: {} })),
      attributes: attributesOf(config, group, first, messages.length),
    }
    return Effect.flatMap(Effect.makeSpan(`process ${printable(first.topic)}`, options), (span) =>
      Effect.onExit(Effect.provideService(handling, Tracer.ParentSpan, (run.span = span)), (exit) =>
        Effect.sync(() => endSpan(run, span, exit)),
      ),
    )
  }

  const recorded = (run: Run, handling: Handling): Handling => {
    const { messages } = run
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
        const outcome = success ? ConsumeOutcome.Success : run.cutShort === "timeout" ? ConsumeOutcome.Timeout : failure
        const costMillis = clock.currentTimeMillisUnsafe() - common.time
        for (const { keys, messageId } of traced) {
          record({ ...common, type: "SubAfter", keys, messageId, costMillis, success, outcome })
        }
      }),
    )
  }

  return (run, handler) => {
    const { messages } = run
    const first = messages[0] as ReceivedMessage
    const isCarried = messages.length === 1 && hasTraceContext(first.properties)
    if (!isCarried && !hasTracer && !trace.enabled) return undefined
    let handling: Handling = Effect.suspend(() => runHandler(handler(messages)))
    if (isCarried) handling = Effect.provideService(handling, HandledProperties, first.properties)
    if (trace.enabled) handling = recorded(run, handling)
    if (hasTracer) return inSpan(run, first, handling)
    run.span = isCarried ? senderOf(first) : undefined
    return run.span ? Effect.provideService(handling, Tracer.ParentSpan, run.span) : handling
  }
})
