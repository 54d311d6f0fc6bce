import * as Metric from "effect/Metric"

const counter = (name: string, description: string): Metric.Counter<number> =>
  Metric.counter(`rocketmq_${name}_total`, { description, incremental: true })

const gauge = (name: string, description: string): Metric.Gauge<number> =>
  Metric.gauge(`rocketmq_${name}`, { description })

/** A histogram, and the upper bounds of its buckets. */
export interface Buckets {
  readonly metric: Metric.Histogram<number>
  readonly boundaries: ReadonlyArray<number>
}

const histogram = (name: string, description: string, bounds: ReadonlyArray<number>): Buckets => {
  const boundaries = Metric.boundariesFromIterable(bounds)
  return { metric: Metric.histogram(`rocketmq_${name}`, { description, boundaries }), boundaries }
}

export const connections = gauge("connections", "Open connections to NameServers and brokers")

export const sent = counter("sent", "Messages that a broker acknowledged, or that were written one-way")
export const sendFailures = counter("send_failures", "Sends that failed, by the error's tag")
export const sendRetries = counter("send_retries", "Tries after a message's first")
export const sendLatency = histogram(
  "send_latency_milliseconds",
  "The round trip of a send request, which may carry many messages",
  [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 60_000],
)
export const sendBufferedBytes = gauge("send_buffered_bytes", "Bytes of accepted async sends that have not ended")

export const handled = counter("handled", "Messages whose handler succeeded")
export const handlerFailures = counter("handler_failures", "Deliveries that failed")
export const deadLetters = counter("dead_letters", "Messages moved to a dead-letter topic")
export const handlerDuration = histogram(
  "handler_duration_seconds",
  "How long each run of a handler took",
  [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60, 300],
)
export const lag = gauge("consumer_lag", "Messages in this member's queues past the offsets that it can commit")
export const oldestUnfinished = gauge(
  "consumer_oldest_unfinished_age_seconds",
  "How long ago the oldest message that this member has not finished was stored",
)
export const consumerBufferedBytes = gauge("consumer_buffered_bytes", "Bytes pulled and not yet finished")
