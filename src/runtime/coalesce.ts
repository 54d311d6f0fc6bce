import * as Effect from "effect/Effect"
import type * as Result from "effect/Result"
import * as Semaphore from "effect/Semaphore"

/** Gives each caller the result of a run that began after its call. Callers that wait together share one run. */
export const coalesce = <A, E>(effect: Effect.Effect<A, E>): Effect.Effect<A, E> => {
  const turn = Semaphore.makeUnsafe(1)
  let begun = 0
  let last: { readonly run: number; readonly result: Result.Result<A, E> } | undefined
  const afterRun = Effect.fnUntraced(function* (earlier: number) {
    if (last === undefined || last.run <= earlier) last = { run: ++begun, result: yield* Effect.result(effect) }
    return yield* Effect.fromResult(last.result)
  })
  return Effect.suspend(() => turn.withPermit(afterRun(begun)))
}
