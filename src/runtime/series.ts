/** The values behind the metrics. They are plain variables, which are read only when someone looks. */
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Metric from "effect/Metric"
import type * as Scope from "effect/Scope"
import { ClientConfig } from "../model/ClientConfig.ts"
import { registerMetric } from "../model/unstable.ts"
import type { Buckets } from "./metrics.ts"

type Labels = Readonly<Record<string, string>>

export class Count {
  total: number = 0
  read(): Metric.CounterState<number> {
    return { count: this.total, incremental: true }
  }
}

export class Distribution {
  readonly #boundaries: ReadonlyArray<number>
  readonly #counts: Array<number>
  #sum = 0
  #min = Number.MAX_VALUE
  #max = -Number.MAX_VALUE

  constructor(boundaries: ReadonlyArray<number>) {
    this.#boundaries = boundaries
    this.#counts = boundaries.map(() => 0)
  }

  add(value: number, times: number = 1): void {
    let bucket = 0
    while (value > (this.#boundaries[bucket] ?? Infinity)) bucket++
    this.#counts[bucket] = (this.#counts[bucket] ?? 0) + times
    this.#sum += value * times
    this.#min = Math.min(this.#min, value)
    this.#max = Math.max(this.#max, value)
  }

  read(): Metric.HistogramState {
    let count = 0
    const buckets = this.#boundaries.map((bound, index): [number, number] => [
      bound,
      (count += this.#counts[index] ?? 0),
    ])
    return { buckets, count, sum: this.#sum, min: this.#min, max: this.#max }
  }
}

class Level {
  readonly readers = new Set<() => number>()
  readonly #join: (a: number, b: number) => number
  constructor(join: (a: number, b: number) => number) {
    this.#join = join
  }
  read(): Metric.GaugeState<number> {
    return { value: [...this.readers].reduce((value, read) => this.#join(value, read()), 0) }
  }
}

/** Clients with the same labels share a series. */
interface Shared {
  readonly value: { readonly read: () => unknown }
  /** The last to open it. */
  clientId: string
  users: number
  remove: () => void
}

interface Registered {
  readonly byKey: Map<string, Shared>
  /** When each that has no users was closed, oldest first. */
  readonly closedAt: Map<string, number>
}

/** The series of one part of a client. Each starts at 0. */
export interface Series {
  readonly count: (metric: Metric.Counter<number>, labels?: Labels) => Count
  readonly distribution: (buckets: Buckets, labels?: Labels) => Distribution
  readonly observe: (
    metric: Metric.Gauge<number>,
    read: () => number,
    labels?: Labels,
    join?: (a: number, b: number) => number,
  ) => void
}

// An exporter closes after the client, and a scrape may come later still.
const lingerMillis = 5 * 60_000
const maxLingering = 10_000
const maxTopics = 100

/** The label of the topics past the first hundred. No topic can have this name. */
export const otherTopics = "(other)"

const registries = new WeakMap<object, Registered>()

const drop = ({ byKey, closedAt }: Registered, key: string): void => {
  byKey.get(key)?.remove()
  byKey.delete(key)
  closedAt.delete(key)
}

const prune = (registered: Registered): void => {
  for (const [key, at] of registered.closedAt) {
    if (registered.closedAt.size <= maxLingering && performance.now() < at + lingerMillis) return
    drop(registered, key)
  }
}

/** Gauges end with the scope. Counters and histograms stay a little longer, so that their last values are exported. */
export const make = Effect.fnUntraced(function* (
  common: Labels = {},
): Effect.fn.Return<Series, never, ClientConfig | Scope.Scope> {
  const { clientId } = yield* ClientConfig
  const context = yield* Effect.context()
  const registry = Context.get(context, Metric.MetricRegistry)
  const registered: Registered = registries.get(registry) ?? { byKey: new Map(), closedAt: new Map() }
  registries.set(registry, registered)
  // Without the parts that a restart changes.
  const client = clientId.replace(`@${process.pid}#`, "#").replace(/#[\da-z]+(?=@|$)/, "")
  const releases: Array<() => void> = []
  let isClosed = false

  const open = <State, Value extends { readonly read: () => State }>(
    metric: Metric.Metric<number, State>,
    own: Labels | undefined,
    fresh: Value,
  ): Value => {
    if (isClosed) return fresh
    const labels = { client, ...common, ...own }
    const key = JSON.stringify([metric.id, labels, Context.get(context, Metric.CurrentMetricAttributes)])
    const known = registered.byKey.get(key)
    const isKept = known !== undefined && (known.users > 0 || known.clientId === clientId)
    const shared = isKept ? known : { value: fresh, clientId, users: 0, remove: () => {} }
    const value = shared.value as Value
    registered.byKey.set(key, shared)
    registered.closedAt.delete(key)
    shared.users++
    shared.remove = registerMetric(Metric.withAttributes(metric, labels), context, () => {
      prune(registered)
      return value.read()
    })
    releases.push(() => {
      if (--shared.users > 0) return
      if (value instanceof Level) drop(registered, key)
      else registered.closedAt.set(key, performance.now())
    })
    return value
  }

  yield* Effect.addFinalizer(() =>
    Effect.sync(() => {
      isClosed = true
      for (const release of releases) release()
      prune(registered)
    }),
  )

  return {
    count: (metric, labels) => open(metric, labels, new Count()),
    distribution: ({ boundaries, metric }, labels) => open(metric, labels, new Distribution(boundaries)),
    observe: (metric, read, labels, join = (a, b) => a + b) => {
      const { readers } = open(metric, labels, new Level(join))
      readers.add(read)
      releases.push(() => readers.delete(read))
    },
  }
})

/** Makes a topic's series when they are first needed. The topics past the first hundred share theirs. */
export const byTopic = <A>(open: (labels: { readonly topic: string }) => A): ((topic: string) => A) => {
  const known = new Map<string, A>()
  const seriesOf = (topic: string): A => {
    const found = known.get(topic)
    if (found !== undefined) return found
    if (topic !== otherTopics && known.size - Number(known.has(otherTopics)) >= maxTopics) return seriesOf(otherTopics)
    const opened = open({ topic })
    known.set(topic, opened)
    return opened
  }
  return seriesOf
}
