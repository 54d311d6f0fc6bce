import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import * as SubscriptionRef from "effect/SubscriptionRef"
import type { Broker, Route } from "./Route.ts"

/** The brokers of many routes. They are counted, so that a change to one route does not read the others. */
export interface BrokersInUse {
  readonly replace: (before: Route | undefined, after: Route | undefined) => Effect.Effect<void>
  /** The list now, and after each change. */
  readonly changes: Stream.Stream<ReadonlyArray<Broker>>
}

export const make: Effect.Effect<BrokersInUse> = Effect.map(SubscriptionRef.make(0), (revision) => {
  const uses = new Map<string, { readonly broker: Broker; readonly count: number }>()

  /** Tells whether a broker came or went. */
  const add = (route: Route | undefined, step: 1 | -1): boolean => {
    const size = uses.size
    for (const broker of route?.brokers.values() ?? []) {
      const key = [broker.name, ...broker.addresses].join()
      const count = (uses.get(key)?.count ?? 0) + step
      if (count === 0) uses.delete(key)
      else uses.set(key, { broker, count })
    }
    return uses.size !== size
  }

  return {
    replace: (before, after) =>
      Effect.suspend(() => {
        const came = add(after, 1)
        const went = add(before, -1)
        return came || went ? SubscriptionRef.update(revision, (count) => count + 1) : Effect.void
      }),
    changes: Stream.mapArray(SubscriptionRef.changes(revision), () => [[...uses.values()].map(({ broker }) => broker)]),
  }
})
