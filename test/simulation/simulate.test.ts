import { expect, it } from "vitest"
import { tally } from "./check.ts"
import { simulate } from "./simulate.ts"

const seeds = Array.from({ length: 20 }, (_, index) => index + 1)

it.each(seeds)("keeps every promise in `npm run test:simulation -- 1 %i`", (seed) => {
  const { history, violations } = simulate(seed)
  expect(violations).toEqual([])
  expect(tally(history).faults).toBeGreaterThan(0)
  expect(tally(history).deliveries).toBeGreaterThan(0)
})

it("replays a seed event for event, whatever ran in between", () => {
  const [first, other, again] = [3, 4, 3].map((seed) => simulate(seed).history)
  expect(again).toEqual(first)
  expect(other).not.toEqual(first)
})
