import * as Effect from "effect/Effect"
import type { InvalidNameError } from "../model/errors.ts"
import { Namespace } from "../naming/Namespace.ts"
import { Validators } from "../naming/Validators.ts"

/** The user's names, checked and as the wire has them. */
export interface Names {
  readonly topic: (name: string) => Effect.Effect<string, InvalidNameError>
  readonly group: (name: string) => Effect.Effect<string, InvalidNameError>
  readonly unwrap: (resource: string) => string
  /** Those of these wire names that are in this client's namespace, unwrapped and sorted. */
  readonly own: (resources: Iterable<string>) => Array<string>
}

export const make: Effect.Effect<Names, never, Namespace | Validators> = Effect.gen(function* () {
  const { unwrap, wrap } = yield* Namespace
  const { checkGroup, checkTopic } = yield* Validators
  return {
    topic: (name) => Effect.as(checkTopic(wrap(name)), wrap(name)),
    group: (name) => Effect.as(checkGroup(wrap(name), "consumer"), wrap(name)),
    unwrap,
    own: (resources) =>
      [...new Set(resources)]
        .filter((resource) => wrap(resource) === resource)
        .map(unwrap)
        .toSorted(),
  }
})
