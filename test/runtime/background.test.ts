import { expect, it } from "@effect/vitest"
import { Effect, Exit, Fiber, Scope } from "effect"
import { setImmediate } from "node:timers/promises"
import * as Background from "../../src/runtime/background.ts"
import { collectGarbage } from "../support/collectGarbage.ts"

const open = Effect.gen(function* () {
  const scope = yield* Scope.make()
  const { fork } = yield* Scope.provide(
    Background.make(() => {}),
    scope,
  )
  return { fork, close: Scope.close(scope, Exit.void) }
})

it.live("closing waits for its fibers' finalizers, and starts nothing afterwards", () =>
  Effect.gen(function* () {
    const { close, fork } = yield* open
    const events: Array<string> = []
    const note = (event: string) => Effect.sync(() => events.push(event))
    fork(Effect.ensuring(Effect.never, Effect.delay(note("finalized"), 5)))
    yield* close
    expect(Exit.hasInterrupts(yield* Fiber.await(fork(note("late"))))).toBe(true)
    expect(events).toEqual(["finalized"])
  }),
)

it.live("closing waits for the children of a fiber that has just ended", () =>
  Effect.gen(function* () {
    const { close, fork } = yield* open
    let isFinalized = false
    const finalize = Effect.delay(
      Effect.sync(() => (isFinalized = true)),
      5,
    )
    fork(Effect.forkChild(Effect.ensuring(Effect.never, finalize), { startImmediately: true }))
    yield* close
    expect(isFinalized).toBe(true)
  }),
)

it.live("a fiber that closes the scope in its first steps ends with it", () =>
  Effect.gen(function* () {
    const { close, fork } = yield* open
    expect(fork(Effect.andThen(close, Effect.never)).pollUnsafe()?._tag).toBe("Failure")
  }),
)

it.live("keeps no fiber that has ended", () =>
  Effect.gen(function* () {
    const { close, fork } = yield* open
    const fibers = [Effect.void, Effect.yieldNow, Effect.never].map((effect) => new WeakRef(fork(effect)))
    fibers[2]!.deref()!.interruptUnsafe()
    yield* Effect.promise(() => setImmediate().then(() => setImmediate()))
    collectGarbage()
    expect(fibers.filter((fiber) => fiber.deref() !== undefined)).toHaveLength(0)
    yield* close
  }),
)
