import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"

interface Branch<A> {
  readonly next: WeakMap<object, Branch<A>>
  value?: A
}

/**
 * Effect builds a Layer value once, whatever is provided to it. This builds it once for each set of these services,
 * so that one value under two clients gives each client its own.
 */
export const oncePer = <A, E, R>(
  keys: ReadonlyArray<Context.Key<unknown, object>>,
  layer: Layer.Layer<A, E, R>,
): Layer.Layer<A, E, R> => {
  const root: Branch<Layer.Layer<A, E, R>> = { next: new WeakMap() }
  return Layer.fromBuild((memoMap, scope) =>
    Effect.contextWith((context: Context.Context<R>) => {
      let branch = root
      for (const key of keys) {
        const service = Context.getUnsafe(context, key)
        const next = branch.next.get(service) ?? { next: new WeakMap() }
        branch.next.set(service, next)
        branch = next
      }
      branch.value ??= Layer.suspend(() => Layer.fresh(layer))
      return Layer.buildWithMemoMap(branch.value, memoMap, scope)
    }),
  )
}
