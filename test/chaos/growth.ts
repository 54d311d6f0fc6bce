import type { Violation } from "../simulation/check.ts"
import { collectGarbage } from "../support/collectGarbage.ts"

export interface Sample {
  /** MiB, after a collection, with the memory of buffers. */
  readonly heap: number
  readonly fibers: number
  readonly sockets: number
}

export const openSockets = (): number =>
  process.getActiveResourcesInfo().filter((kind) => kind === "TCPSocketWrap").length

export const sample = (fibers: number): Sample => {
  collectGarbage()
  const { arrayBuffers, heapUsed } = process.memoryUsage()
  return { heap: (heapUsed + arrayBuffers) / 2 ** 20, fibers, sockets: openSockets() }
}

/** How far each may rise and still count as flat. */
const allowed: Sample = { heap: 3, fibers: 30, sockets: 2 }

const median = (values: ReadonlyArray<number>) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)] ?? NaN

/** Compares the last quarter of the samples with the second; the first is for warming up. */
export const judgeGrowth = (samples: ReadonlyArray<Sample>) => {
  const quarter = Math.floor(samples.length / 4)
  const violations: Array<Violation> = []
  const figures = (["heap", "fibers", "sockets"] as const).map((name) => {
    const values = samples.map((one) => one[name])
    const [early, late] = [median(values.slice(quarter, 2 * quarter)), median(values.slice(-quarter))]
    const text = `${name} ${+early.toFixed(1)} to ${+late.toFixed(1)}${name === "heap" ? " MiB" : ""}`
    if (!(late - early <= allowed[name])) violations.push({ rule: "left behind", text })
    return text
  })
  return { violations, summary: `From the second quarter to the last: ${figures.join(", ")}.` }
}
