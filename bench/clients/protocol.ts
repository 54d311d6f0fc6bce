/** What the benchmark and every client program say to each other: one job a line in, one report a line out. */
import { createInterface } from "node:readline"

export interface Job {
  /** `send`, `batch` (32 a request), `consume`, `latency` (1,000 a second, send to handler) or `idle`. */
  readonly kind: string
  /** Used in turn. */
  readonly topics: ReadonlyArray<string>
  readonly group: string
  readonly count: number
  readonly size: number
  readonly inFlight: number
}

/** Times are in milliseconds. For `consume` they run from the first message. */
export interface Report {
  readonly count: number
  readonly millis: number
  readonly p50: number
  readonly p99: number
}

export const jobs = async function* (): AsyncGenerator<Job> {
  for await (const line of createInterface({ input: process.stdin })) yield JSON.parse(line) as Job
}

export const report = (count: number, millis: number, latencies = new Float64Array(1)): void => {
  const at = (share: number): number => latencies[Math.floor(latencies.length * share)] ?? 0
  latencies.sort()
  console.log(JSON.stringify({ count, millis, p50: at(0.5), p99: at(0.99) }))
}

/** Letters from a fixed generator, the same in every client. They compress to about 60%. */
export const makeBody = (size: number): Buffer => {
  let state = 1
  return Buffer.from(Uint8Array.from({ length: size }, () => 97 + ((state = (state * 48_271) % 2_147_483_647) % 26)))
}
