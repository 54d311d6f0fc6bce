import { Deferred, Effect, Exit } from "effect"
import { expect, it } from "vitest"
import { Gate } from "../../../src/consumer/pull/gate.ts"

/** A gate for one, which is taken until `open` ends that request. */
const taken = () => {
  const [gate, end] = [new Gate(1), Deferred.makeUnsafe<void, string>()]
  const enter = (request: Effect.Effect<unknown, unknown>) => Effect.runFork(gate.pass(() => request))
  enter(Deferred.await(end))
  return { enter, open: (exit: Exit.Exit<void, string>) => Deferred.doneUnsafe(end, exit) }
}

it("lets through any number of waiters that end at once", () => {
  const { enter, open } = taken()
  const fibers = Array.from({ length: 20_000 }, () => enter(Effect.void))
  open(Exit.void)
  expect(fibers.filter((fiber) => fiber.pollUnsafe()?._tag === "Success")).toHaveLength(20_000)
})

it("keeps no place for a waiter that is interrupted as the others are let in", () => {
  const { enter, open } = taken()
  enter(Effect.sync(() => second.interruptUnsafe()))
  const second = enter(Effect.never)
  open(Exit.fail("no"))
  expect(enter(Effect.void).pollUnsafe()).toEqual(Exit.void)
})
