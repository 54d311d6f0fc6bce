import * as Effect from "effect/Effect"
import type * as Tracer from "effect/Tracer"
import type { ClientSettings } from "../../model/ClientConfig.ts"
import type { Message, SendResult } from "../../model/Message.ts"
import { serverAttributes } from "../../protocol/OffsetId.ts"
import { fromTraceParent, traceParentProperty, withoutUndefined } from "../../runtime/tracing.ts"
import type { SendFailure } from "../errors.ts"
import type { SendPlan } from "./pendingMessage.ts"

const typeOf = ({ delayLevel, deliverAt, orderKey }: Message, { special }: SendPlan): string => {
  if (special?.kind === "transaction") return "transaction"
  return delayLevel !== undefined || deliverAt !== undefined ? "delay" : orderKey === undefined ? "normal" : "fifo"
}

/** Runs a send in a span that follows OpenTelemetry's messaging conventions. `send` gets that span, to pass it on. */
export const withSendSpan = <A extends SendResult | undefined>(
  config: ClientSettings,
  message: Message,
  plan: SendPlan,
  send: (span: Tracer.Span) => Effect.Effect<A, SendFailure>,
): Effect.Effect<A, SendFailure> => {
  const { deliverAt } = message
  const attributes = withoutUndefined({
    "messaging.system": "rocketmq",
    "messaging.operation.name": "send",
    "messaging.operation.type": "send",
    "messaging.destination.name": message.topic,
    "messaging.client.id": config.clientId,
    "messaging.rocketmq.namespace": config.namespace || config.namespaceV2 || undefined,
    "messaging.rocketmq.message.type": typeOf(message, plan),
    "messaging.rocketmq.message.tag": message.tag,
    "messaging.rocketmq.message.keys": message.keys,
    "messaging.rocketmq.message.group": message.orderKey,
    "messaging.rocketmq.message.delay_time_level": message.delayLevel,
    "messaging.rocketmq.message.delivery_timestamp":
      deliverAt instanceof Date ? deliverAt.getTime() : deliverAt?.epochMilliseconds,
  })
  const own = fromTraceParent(message.properties?.[traceParentProperty])
  const links = own && [{ span: own, attributes: {} }]
  return Effect.useSpan(`send ${message.topic}`, { kind: "producer", attributes, links }, (span) =>
    Effect.mapBoth(send(span), {
      onSuccess: (result) => {
        if (result === undefined) return result
        span.attribute("messaging.message.id", result.messageId)
        span.attribute("messaging.destination.partition.id", `${result.queue.brokerName}#${result.queue.queueId}`)
        for (const [name, value] of serverAttributes(result.offsetMessageId)) span.attribute(name, value)
        return result
      },
      onFailure: (error) => {
        span.attribute("error.type", error._tag)
        return error
      },
    }),
  )
}
