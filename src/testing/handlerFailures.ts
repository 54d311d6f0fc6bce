import * as Cause from "effect/Cause"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import type { HandlerFailure } from "../consumer/handling/reports.ts"
import { Fifo } from "../runtime/fifo.ts"

const maxKept = 10_000

// Node, Chai and Vitest name it so. Jest's has a `matcherResult`. `Effect.tryPromise` puts it in a `cause`.
const assertionIn = (error: unknown, depth: number = 0): unknown => {
  if (!Predicate.isObject(error) || depth > 3) return undefined
  return error.name === "AssertionError" || "matcherResult" in error ? error : assertionIn(error.cause, depth + 1)
}

/** The failed runs of a cluster's handlers. The first failed assertion fails the test, once. */
export const make = Effect.gen(function* () {
  const failures = new Fifo<HandlerFailure>()
  const assertion = Deferred.makeUnsafe<unknown>()
  let isTold = false

  const failTest = Effect.flatMap(Deferred.await(assertion), (error) => {
    if (isTold) return Effect.never
    isTold = true
    return Effect.die(error)
  })
  const failIfAny = Effect.suspend(() => (Deferred.isDoneUnsafe(assertion) && !isTold ? failTest : Effect.void))
  yield* Effect.addFinalizer(() => failIfAny)

  return {
    all: Effect.sync((): ReadonlyArray<HandlerFailure> => [...failures]),
    add: (failure: HandlerFailure): void => {
      if (failures.size === maxKept) failures.shift()
      failures.push(failure)
      for (const reason of failure.cause.reasons) {
        const error = assertionIn(
          Cause.isDieReason(reason) ? reason.defect : Cause.isFailReason(reason) && reason.error,
        )
        if (error !== undefined) Deferred.doneUnsafe(assertion, Effect.succeed(error))
      }
    },
    /** Ends a wait with a failed assertion, if there is one before or during it. */
    unlessAssertionFails: (wait: Effect.Effect<void>): Effect.Effect<void> =>
      Effect.andThen(Effect.raceFirst(failTest, wait), failIfAny),
  }
})
