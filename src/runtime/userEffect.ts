/** Runs the Effects that users return. Success acknowledges or commits a message, so it must mean finished work. */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import { isPromise } from "node:util/types"

/** What is wrong with a handler's success value, as a sentence. `never` if nothing is. */
export type Mistake<A, IsItem = false> = 0 extends 1 & A
  ? never
  : A extends Exit.Exit<unknown, unknown> | Error
    ? never
    : A extends Effect.Effect<unknown, unknown, unknown>
      ? "It succeeds with an Effect that is never run. Write `return yield*`, or use Effect.flatMap."
      : A extends PromiseLike<unknown>
        ? "It succeeds with a Promise that nothing waits for. Use Effect.tryPromise."
        : [A, IsItem] extends [ReadonlyArray<infer Item>, false]
          ? Mistake<Item, true>
          : never

/** No constraint, unless this Effect succeeds with unfinished work. Then it is a type that says what to write. */
export type Finished<Result extends Effect.Effect<unknown, unknown, unknown>> = [
  Mistake<Effect.Success<Result>>,
] extends [never]
  ? unknown
  : { readonly mistake: Mistake<Effect.Success<Result>> }

/** Whose Effect it is, and the errors that count as its failure even when it returns them as a value. */
export interface Role {
  readonly name: string
  readonly isFailure?: (value: unknown) => boolean
}

// A rejection that nobody handles would end the process.
const abandon = (value: unknown): void => void (isPromise(value) && value.catch(() => {}))

const mistakeIn = (value: unknown): string | undefined => {
  if (Predicate.isPromiseLike(value)) return "a Promise that nothing waits for. Use Effect.tryPromise(() => promise)"
  if (!Effect.isEffect(value) || Exit.isExit(value) || value instanceof Error) return undefined
  return "an Effect that was never run. Write `return yield* effect`, or use Effect.flatMap"
}

const inspect = ({ isFailure, name }: Role, value: object): Exit.Exit<never, unknown> | undefined => {
  const values: ReadonlyArray<unknown> = Array.isArray(value) ? value : [value]
  for (const one of values) {
    const mistake = mistakeIn(one)
    if (mistake === undefined && !isFailure?.(one)) continue
    values.forEach(abandon)
    return mistake === undefined ? Exit.fail(one) : Exit.die(new TypeError(`The ${name} succeeded with ${mistake}.`))
  }
  return undefined
}

/** The failure that a success value stands for, if it is not finished work. */
export const failureIn = (role: Role, value: unknown): Exit.Exit<never, unknown> | undefined => {
  if (value === null || (typeof value !== "object" && typeof value !== "function")) return undefined
  try {
    return inspect(role, value)
  } catch {
    // Such as a revoked Proxy, which is what a finished Immer draft is. No Effect or Promise throws when it is looked at.
    return undefined
  }
}

/** What a user's function returned, or a defect that says what to write if that is not an Effect. */
export const asEffect = <A, E, R>({ name }: Role, result: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> => {
  if (Effect.isEffect(result)) return result
  abandon(result)
  const advice = Predicate.isPromiseLike(result)
    ? "a Promise, not an Effect. Wrap an async function: (message) => Effect.tryPromise(() => work(message))"
    : `${typeof result}, not an Effect. Wrap plain code: (message) => Effect.sync(() => work(message))`
  return Effect.die(new TypeError(`The ${name} returned ${advice}.`))
}

/** What a user's function returned, as an Effect that succeeds only if the work is done. */
export const finished = <A, E, R>(role: Role, result: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
  // A failure that was returned as a value is one that the caller knows, although `E` does not list it.
  Effect.flatMap(asEffect(role, result), (value) => failureIn(role, value) ?? Effect.succeed(value)) as typeof result
