import type { Sample } from "./measure.ts"
import { type ClientName, clientLabels } from "./Worker.ts"
import type { Workload } from "./workloads.ts"

export interface Result {
  readonly workload: Workload
  readonly samples: ReadonlyMap<ClientName, ReadonlyArray<Sample>>
}

type Figure = (sample: Sample) => number

const rate: Figure = ({ count, millis }) => (count / millis) * 1000
const middle = (values: ReadonlyArray<number>): number => values.toSorted((a, b) => a - b)[values.length >> 1] ?? NaN
const median = (samples: ReadonlyArray<Sample>, figure: Figure): number => middle(samples.map(figure))
const show = (value: number): string => value.toLocaleString("en", { maximumSignificantDigits: 3 })

/** The columns that mean something for a workload. The first is its headline. */
const columnsOf = ({ cold, kind, liteTopics }: Workload): Record<string, Figure> => {
  const memory: Record<string, Figure> = { "Peak MB": (sample) => sample.peakMegabytes }
  const cpu: Record<string, Figure> = { "CPU µs a message": ({ count, cpuMillis }) => (cpuMillis * 1000) / count }
  if (cold) return { Milliseconds: (sample) => sample.millis, ...memory }
  if (kind === "idle") return { "% of a core": ({ cpuMillis, millis }) => (cpuMillis / millis) * 100, ...memory }
  if (kind === "consume" && liteTopics !== undefined) {
    return {
      "Messages a second": rate,
      "CPU µs a message": ({ count, cpuMillis, subscribeMillis = 0 }) => ((cpuMillis - subscribeMillis) * 1000) / count,
      "CPU µs to subscribe to one": ({ subscribeMillis = 0 }) => (subscribeMillis * 1000) / liteTopics,
      ...memory,
    }
  }
  if (kind === "consume" || kind === "keyed") return { "Messages a second": rate, ...cpu, ...memory }
  const times: Record<string, Figure> = { "p99 ms": (sample) => sample.p99, "p50 ms": (sample) => sample.p50 }
  return { ...(kind === "latency" ? {} : { "Messages a second": rate }), ...times, ...cpu, ...memory }
}

/** A ratio is taken within each round, since the machine's speed drifts between rounds. Its spread is the middle half. */
const ratio = (rounds: ReadonlyArray<Sample>, peer: ReadonlyArray<Sample>, figure: Figure): string => {
  const theirs = peer.map(figure)
  const ratios = rounds.map((sample, round) => figure(sample) / (theirs[round] ?? NaN)).toSorted((a, b) => a - b)
  const quarter = ratios.length >> 2
  return `${middle(ratios).toFixed(2)} (${ratios.at(quarter)?.toFixed(2)} to ${ratios.at(-1 - quarter)?.toFixed(2)})`
}

const peers = { java: "× Java", autobatch: "× auto-batching", ours: "× our handler" } as const

/** Medians, with the headline's range over the rounds and its ratio to each peer's. */
export const table = ({ samples, workload }: Result): string => {
  const [[title, headline] = ["", rate], ...others] = Object.entries(columnsOf(workload))
  const against = Object.entries(peers).flatMap(([name, label]) => {
    const peer = samples.get(name as ClientName)
    return peer === undefined || (name === "ours" && !samples.has("stream")) ? [] : [{ label, peer }]
  })
  const rows = [...samples].map(([name, rounds]) => {
    const values = rounds.map(headline)
    const range = `${show(middle(values))} (${show(Math.min(...values))} to ${show(Math.max(...values))})`
    const ratios = against.map(({ peer }) => (peer === rounds ? "1" : ratio(rounds, peer, headline)))
    return [clientLabels[name], range, ...ratios, ...others.map(([, figure]) => show(median(rounds, figure)))]
  })
  const head = ["Client", title, ...against.map(({ label }) => label), ...others.map(([name]) => name)]
  const lines = [head, head.map((_, index) => (index === 0 ? "---" : "--:")), ...rows].map(
    (cells) => `| ${cells.join(" | ")} |`,
  )
  return `### ${workload.title}\n\n${lines.join("\n")}\n`
}

/** An SVG with a panel of bars for each result, each on its own scale. */
export const chart = (results: ReadonlyArray<Result>): string => {
  const [width, left, longest] = [760, 280, 400]
  const shapes: Array<string> = []
  let y = 0
  for (const { samples, workload } of results) {
    const rates = [...samples]
      .map(([name, rounds]) => ({ name, value: median(rounds, rate) }))
      .toSorted((a, b) => b.value - a.value)
    shapes.push(`<text x="12" y="${(y += 30)}" font-weight="bold">${workload.title}: messages a second</text>`)
    for (const { name, value } of rates) {
      const label = clientLabels[name]
      const length = Math.max(1, Math.round((value / (rates[0]?.value ?? 1)) * longest))
      y += 20
      shapes.push(
        `<text x="${left - 8}" y="${y}" text-anchor="end">${label}</text>`,
        `<rect x="${left}" y="${y - 12}" width="${length}" height="15" fill="${label.startsWith("effect") ? "#1f6feb" : "#9aa4b0"}"/>`,
        `<text x="${left + length + 6}" y="${y}">${show(value)}</text>`,
      )
    }
  }
  const frame = `xmlns="http://www.w3.org/2000/svg" width="${width}" height="${y + 16}" font-family="sans-serif" font-size="13" fill="#1f2328"`
  return `<svg ${frame}>\n<rect width="100%" height="100%" fill="#fff"/>\n${shapes.join("\n")}\n</svg>\n`
}
