import { expect, inject, it } from "vitest"
import { runRound } from "../chaos/round.ts"

// How soon the clients resume is for `npm run test:chaos` to judge, on a machine that is doing nothing else.
it("keeps every promise through a short round of faults", { timeout: 600_000 }, async () => {
  const { recoveries, tally, violations } = await runRound({
    kind: "chaos",
    version: inject("target").version,
    minutes: 0.5,
  })
  expect(violations).toEqual([])
  expect(tally.acknowledged).toBeGreaterThan(50)
  const times = recoveries.flatMap(({ recovery }) => Object.values(recovery))
  expect(times).not.toEqual([])
  expect(Math.max(...times)).toBeLessThan(Infinity)
})
