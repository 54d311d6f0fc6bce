import { expect, it } from "vitest"
import { judgeGrowth } from "./growth.ts"

// Every sixth sample falls in a dip.
const steady = Array.from({ length: 48 }, (_, index) =>
  index % 6 === 0 ? { heap: 38, fibers: 150, sockets: 8 } : { heap: 40, fibers: 400, sockets: 24 },
)

it("takes dips for flat, and too few samples for nothing", () => {
  expect(judgeGrowth(steady).violations).toEqual([])
  expect(judgeGrowth([]).violations).toHaveLength(3)
})

it.each(["heap", "fibers", "sockets"] as const)("finds a leak of %s", (name) => {
  const leaking = steady.map((sample, index) => ({ ...sample, [name]: sample[name] * (1 + index / 100) }))
  expect(judgeGrowth(leaking).violations.map(({ text }) => text.split(" ")[0])).toEqual([name])
})
