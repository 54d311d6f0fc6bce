import * as Effect from "effect/Effect"
import * as Metric from "effect/Metric"
import type * as Scope from "effect/Scope"

/** Every series carries `client`, the client id. */
export type Labels = Readonly<Record<string, string>> & { readonly client: string }

const counter = (name: string, description: string): Metric.Counter<number> =>
  Metric.counter(`rocketmq_${name}_total`, { description, incremental: true })

const gauge = (name: string, description: string): Metric.Gauge<number> =>
  Metric.gauge(`rocketmq_${name}`, { description })

const milliseconds = (name: string, description: string): Metric.Histogram<number> =>
  Metric.histogram(`rocketmq_${name}_milliseconds`, {
    description,
    boundaries: Metric.boundariesFromIterable([1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 60_000]),
  })

export const connections = gauge("connections", "Open connections to NameServers and brokers")
export const sent = counter("sent", "Messages that a broker acknowledged, or that were written one-way")
export const sendFailures = counter("send_failures", "Sends that failed, by the error's tag")
export const sendRetries = counter("send_retries", "Tries after a message's first")
export const sendLatency = milliseconds(
  "send_latency",
  "The round trip of a send request, which may carry many messages",
)
export const sendBufferedBytes = gauge("send_buffered_bytes", "Bytes of accepted async sends that have not ended")
export const handled = counter("handled", "Messages whose handler succeeded")
export const handlerFailures = counter("handler_failures", "Deliveries that failed")
export const deadLetters = counter("dead_letters", "Messages moved to a dead-letter topic")
export const lag = gauge("consumer_lag", "Messages in this member's queues that it has not finished")
export const consumerBufferedBytes = gauge("consumer_buffered_bytes", "Bytes pulled and not yet finished")

/** Updates one series from plain code. The series is removed with the scope, so that closed clients leave nothing. */
export const bind = <State>(
  metric: Metric.Metric<number, State>,
  labels: Labels,
): Effect.Effect<(value: number) => void, never, Scope.Scope> =>
  Effect.gen(function* () {
    const context = yield* Effect.context()
    const series = Metric.withAttributes(metric, labels)
    let open = true
    yield* Effect.addFinalizer(() =>
      Effect.andThen(
        Effect.sync(() => (open = false)),
        Metric.remove(series),
      ),
    )
    return (value) => {
      if (open) series.updateUnsafe(value, context)
    }
  })

/** Counts in a plain variable, which is read only when someone looks. The series appears with its first count. */
export const count = (
  metric: Metric.Counter<number>,
  labels: Labels,
): Effect.Effect<(amount: number) => void, never, Scope.Scope> =>
  Effect.gen(function* () {
    const context = yield* Effect.context()
    let total = 0
    let registration: Metric.Registration | "closed" | undefined
    const hooks = { get: () => ({ count: total, incremental: true }), update: () => {}, modify: () => {} }
    yield* Effect.addFinalizer(() =>
      Effect.sync(() => {
        if (registration !== "closed") registration?.remove()
        registration = "closed"
      }),
    )
    return (amount) => {
      total += amount
      registration ??= Metric.registerUnsafe(Metric.withAttributes(metric, labels), context, hooks)
    }
  })

/** A gauge that is read only when someone looks, while the scope lasts. */
export const observe = (
  metric: Metric.Gauge<number>,
  labels: Labels,
  read: () => number,
): Effect.Effect<void, never, Scope.Scope> =>
  Effect.gen(function* () {
    const context = yield* Effect.context()
    const hooks = { get: () => ({ value: read() }), update: () => {}, modify: () => {} }
    const registration = Metric.registerUnsafe(Metric.withAttributes(metric, labels), context, hooks)
    yield* Effect.addFinalizer(() => Effect.sync(() => registration.remove()))
  })
