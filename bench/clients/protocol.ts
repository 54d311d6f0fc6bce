/** What the benchmark and every client program say to each other: one job a line in, one report a line out. */
import { readFileSync } from "node:fs"
import { createInterface } from "node:readline"

export interface Job {
  /** One of `Workload`'s kinds. */
  readonly kind: string
  /** Used in turn. */
  readonly topics: ReadonlyArray<string>
  readonly group: string
  readonly count: number
  readonly size: number
  readonly inFlight: number
  /** A file with one JSON order a line, to use in turn in place of letters. A consumer decodes them. */
  readonly orders?: string | undefined
  /** The process computes for this long in each turn of its event loop. */
  readonly busyMillis?: number | undefined
  readonly liteTopics?: number | undefined
  /** For the client that asks no NameServer. */
  readonly broker: string
}

/** Times are in milliseconds. For `consume` they run from the first message. */
export interface Report {
  readonly count: number
  readonly millis: number
  readonly p50: number
  readonly p99: number
  /** Processor time that went to subscribing to lite topics. */
  readonly subscribeMillis?: number | undefined
}

export const jobs = async function* (): AsyncGenerator<Job> {
  for await (const line of createInterface({ input: process.stdin })) yield JSON.parse(line) as Job
}

export const report = (
  count: number,
  millis: number,
  latencies = new Float64Array(1),
  subscribeMillis?: number,
): void => {
  const at = (share: number): number => latencies[Math.floor(latencies.length * share)] ?? 0
  latencies.sort()
  console.log(JSON.stringify({ count, millis, p50: at(0.5), p99: at(0.99), subscribeMillis }))
}

/** Letters from a fixed generator, the same in every client. They compress to about 60%. */
export const makeBody = (size: number): Buffer => {
  let state = 1
  return Buffer.from(Uint8Array.from({ length: size }, () => 97 + ((state = (state * 48_271) % 2_147_483_647) % 26)))
}

export const bodiesOf = ({ orders, size }: Pick<Job, "orders" | "size">): ReadonlyArray<Buffer> =>
  orders === undefined
    ? [makeBody(size)]
    : readFileSync(orders, "utf8")
        .split("\n")
        .map((line) => Buffer.from(line))
