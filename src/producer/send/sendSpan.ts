import * as Effect from "effect/Effect"
import type { ClientSettings } from "../../model/ClientConfig.ts"
import type { Message, SendResult } from "../../model/Message.ts"
import { toTraceParent, traceParentProperty } from "../../runtime/tracing.ts"
import type { SendFailure } from "../errors.ts"

/** Runs a send in a span that follows OpenTelemetry's messaging conventions, and that the message carries along. */
export const withSendSpan = <A extends SendResult | undefined>(
  config: ClientSettings,
  message: Message,
  send: (message: Message) => Effect.Effect<A, SendFailure>,
): Effect.Effect<A, SendFailure> => {
  const attributes = Object.entries({
    "messaging.system": "rocketmq",
    "messaging.operation.name": "send",
    "messaging.operation.type": "send",
    "messaging.destination.name": message.topic,
    "messaging.client.id": config.clientId,
    "messaging.rocketmq.namespace": config.namespace || config.namespaceV2 || undefined,
    "messaging.rocketmq.message.tag": message.tag,
    "messaging.rocketmq.message.keys": message.keys,
    "messaging.rocketmq.message.group": message.orderKey,
    "messaging.rocketmq.message.delay_time_level": message.delayLevel,
  }).filter(([, value]) => value !== undefined)
  return Effect.useSpan(
    `send ${message.topic}`,
    { kind: "producer", attributes: Object.fromEntries(attributes) },
    (span) => {
      // A span that tracing has switched off has no id to pass on.
      const properties =
        span.spanId === "noop"
          ? message.properties
          : { ...message.properties, [traceParentProperty]: toTraceParent(span) }
      return send({ ...message, properties }).pipe(
        Effect.tap((result) =>
          Effect.sync(() => {
            if (result === undefined) return
            span.attribute("messaging.message.id", result.messageId)
            span.attribute("messaging.destination.partition.id", `${result.queue.brokerName}#${result.queue.queueId}`)
          }),
        ),
        Effect.tapError((error) => Effect.sync(() => span.attribute("error.type", error._tag))),
      )
    },
  )
}
