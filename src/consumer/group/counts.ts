import * as Metrics from "../../runtime/metrics.ts"
import { byTopic, type Count, type Distribution, otherTopics, type Series } from "../../runtime/series.ts"

/** Where the results of one topic's handlers are counted. */
export interface Counts {
  readonly handled: Count
  readonly failures: Count
  readonly deadLetters: Count
  readonly durations: Distribution
}

/** What a source has not finished, in the topics that pass a test of their wire names. */
export interface Backlog {
  readonly lag: (isCounted: (topic: string) => boolean) => number
  /** In epoch milliseconds, or Infinity. */
  readonly oldestStoredAt: (isCounted: (topic: string) => boolean) => number
}

/** The metrics of a consumer, by topic. `backlog` is undefined until it has started. */
export const makeCounts = (
  series: Series,
  backlog: () => Backlog | undefined,
  epochMillis: () => number,
): ((topic: string, wireTopic: string) => Counts) => {
  /** The label of each wire topic that has its own. */
  const labelOf = new Map<string, string>()
  const seriesOf = byTopic((labels) => {
    const isCounted = (topic: string): boolean => (labelOf.get(topic) ?? otherTopics) === labels.topic
    const age = (): number => Math.max(epochMillis() - (backlog()?.oldestStoredAt(isCounted) ?? Infinity), 0) / 1000
    series.observe(Metrics.lag, () => backlog()?.lag(isCounted) ?? 0, labels)
    series.observe(Metrics.oldestUnfinished, age, labels, Math.max)
    return {
      label: labels.topic,
      handled: series.count(Metrics.handled, labels),
      failures: series.count(Metrics.handlerFailures, labels),
      deadLetters: series.count(Metrics.deadLetters, labels),
      durations: series.distribution(Metrics.handlerDuration, labels),
    }
  })
  return (topic, wireTopic) => {
    const counts = seriesOf(topic)
    if (counts.label !== otherTopics) labelOf.set(wireTopic, counts.label)
    return counts
  }
}
