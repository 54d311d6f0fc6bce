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
  const checked =
    (check: (name: string) => Effect.Effect<void, InvalidNameError>): Names["topic"] =>
    (name) => {
      // The check refuses what is not a string.
      const wire = typeof name === "string" ? wrap(name) : name
      return Effect.as(check(wire), wire)
    }
  return {
    topic: checked(checkTopic),
    group: checked((name) => checkGroup(name, "consumer")),
    unwrap,
    own: (resources) =>
      [...new Set(resources)]
        .filter((resource) => wrap(resource) === resource)
        .map(unwrap)
        .toSorted(),
  }
})
