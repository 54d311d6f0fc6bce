import { Context, Effect, Scope } from "effect"
import { expect, it } from "vitest"
import { Runner } from "../../../src/consumer/handling/runner.ts"

/** How many handlers run before the event loop gets a turn, if the nth computes for `millis(n)`. */
const firstSlice = (millis: (n: number) => number) => {
  let [now, ran] = [0, 0]
  const runner = new Runner({
    settings: { concurrency: 1 },
    background: { now: () => now, soon: () => {}, alarm: () => ({}) },
    subscriptions: new Map(),
    processor: {
      begin: () => ({ context: Context.empty(), scope: Scope.makeUnsafe() }),
      process: () => Effect.sync(() => (now += millis(ran++))),
      end: () => [],
    },
  } as never)
  runner.offer({ topic: "", take: () => [{}] } as never)
  runner.pump()
  return ran
}

it("gives the event loop a turn after 5 ms of handlers, or 4,096 of them", () => {
  expect([10, 1, 0].map((millis) => firstSlice(() => millis))).toEqual([1, 6, 4096])
})

it("notices within 16 handlers that they have become slow", () => {
  for (let quick = 0; quick < 50; quick++) {
    expect(firstSlice((n) => (n < quick ? 0 : 10)) - quick).toBeLessThanOrEqual(Math.min(quick + 1, 16))
  }
})
