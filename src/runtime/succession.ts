import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"

interface Holder {
  readonly name: string
  readonly scopes: ReadonlyArray<Scope.Scope>
  readonly closed: Latch.Latch
}

const holdersOf = new WeakMap<object, Set<Holder>>()

/**
 * Waits for whatever has this name on this client and is closing, and then has the name until the scope has closed.
 * It counts as closing as soon as that scope or `outer` starts to.
 */
export const takeOver = Effect.fnUntraced(function* (client: object, name: string, outer?: Scope.Scope) {
  const holders = holdersOf.get(client) ?? new Set()
  holdersOf.set(client, holders)
  const others = [...holders].filter((holder) => holder.name === name)
  // FiberMap starts the new fiber before it interrupts the old one.
  if (others.length > 0) yield* Effect.yieldNow
  for (const { closed, scopes } of others) if (scopes.some(({ state }) => state._tag === "Closed")) yield* closed.await
  const scope = yield* Effect.scope
  const own: Holder = { name, scopes: [scope, outer ?? scope], closed: Latch.makeUnsafe() }
  yield* Effect.acquireRelease(
    Effect.sync(() => holders.add(own)),
    () => Effect.sync(() => holders.delete(own) && own.closed.openUnsafe()),
  )
})
