import * as Context from "effect/Context"
import type * as Fiber from "effect/Fiber"
import * as Option from "effect/Option"
import * as Tracer from "effect/Tracer"

/** The message property that carries the sender's span, in the W3C Trace Context format. */
export const traceParentProperty = "traceparent"

/** A span per message costs more than the send, so they are made only when a real tracer would see them. */
export const isTracing = (fiber: Fiber.Fiber<unknown, unknown>): boolean =>
  fiber.getRef(Tracer.Tracer) !== Tracer.nativeTracer

export const parentOf = (fiber: Fiber.Fiber<unknown, unknown>): Tracer.AnySpan | undefined =>
  Context.getOrUndefined(fiber.context, Tracer.ParentSpan)

export const toTraceParent = (span: Tracer.AnySpan): string =>
  `00-${span.traceId}-${span.spanId}-${span.sampled ? "01" : "00"}`

export const fromTraceParent = (text: string | undefined): Tracer.ExternalSpan | undefined => {
  const [, traceId, spanId, flags] = /^[\da-f]{2}-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})/.exec(text ?? "") ?? []
  if (traceId === undefined || spanId === undefined || flags === undefined) return undefined
  if (/^0+$/.test(traceId) || /^0+$/.test(spanId)) return undefined
  return Tracer.externalSpan({ traceId, spanId, sampled: (parseInt(flags, 16) & 1) === 1 })
}

type Properties = Readonly<Record<string, string>>

/** The properties of the message whose handler is running, if it came with a trace or with baggage. */
export const HandledProperties = Context.Reference<Properties | undefined>("effect-rocketmq/HandledProperties", {
  defaultValue: () => undefined,
})

export const hasTraceContext = (properties: Properties): boolean =>
  properties[traceParentProperty] !== undefined || properties.baggage !== undefined

/** With no tracer, the spans in this process are recorded nowhere. So the parent is the last one that came from outside. */
export const recordedSpan = (span: Tracer.AnySpan): Tracer.AnySpan => {
  let ancestor = span
  while (ancestor._tag === "Span" && Option.isSome(ancestor.parent)) ancestor = ancestor.parent.value
  return ancestor._tag === "ExternalSpan" ? ancestor : span
}

// The W3C's alphabet and size. Anything else could make the send fail.
const isCarried = (value: string | undefined): value is string => /^[\t -~]{1,8192}$/.test(value ?? "")

/** A message's properties with the trace context of its send. What the caller has set stays. */
export const withTraceContext = (
  own: Properties | undefined,
  span: Tracer.AnySpan | undefined,
  handled: Properties = {},
): Properties => {
  const { baggage, tracestate } = handled
  // A span that tracing has switched off has no id to pass on.
  const isOurs = span !== undefined && span.spanId !== "noop" && own?.[traceParentProperty] === undefined
  return {
    ...(isCarried(baggage) && { baggage }),
    ...(isOurs && { [traceParentProperty]: toTraceParent(span) }),
    ...(isOurs && isCarried(tracestate) && handled[traceParentProperty]?.includes(span.traceId) && { tracestate }),
    ...own,
  }
}

export const withoutUndefined = (attributes: Readonly<Record<string, unknown>>): Record<string, unknown> => {
  const kept: Record<string, unknown> = {}
  for (const name in attributes) if (attributes[name] !== undefined) kept[name] = attributes[name]
  return kept
}
