/** A 5.x proxy stands in for the NameServers and the brokers, and passes on few of Admin's requests. */
import * as Effect from "effect/Effect"
import * as Features from "../cluster/features.ts"
import { RouteCache } from "../cluster/RouteCache.ts"
import { UnsupportedFeatureError } from "../model/errors.ts"

/** Tells whether this client talks to a proxy, and refuses what it cannot do then. */
export const make = Effect.gen(function* () {
  const routes = yield* RouteCache
  const features = yield* Features.make

  /** The proxy's address. The first to answer speaks for all; with none, the operation itself says why. */
  const address: Effect.Effect<string | undefined> = routes.nameServers.pipe(
    Effect.flatMap((all) =>
      Effect.raceAll(
        all.map((one) => Effect.map(features.entrance(one), ({ isProxy }) => (isProxy ? one : undefined))),
      ),
    ),
    Effect.orElseSucceed(() => undefined),
  )

  const refuse = (feature: string): Effect.Effect<void, UnsupportedFeatureError> =>
    Effect.flatMap(address, (proxy) => {
      const advice = "It is a proxy, which does not pass that on. Connect to the cluster's own NameServers."
      return proxy === undefined ? Effect.void : new UnsupportedFeatureError({ feature, address: proxy, advice })
    })

  /** An operation that fails at its start behind a proxy. */
  const direct =
    <Args extends ReadonlyArray<unknown>, A, E>(feature: string, operation: (...args: Args) => Effect.Effect<A, E>) =>
    (...args: Args): Effect.Effect<A, E | UnsupportedFeatureError> =>
      Effect.andThen(refuse(feature), operation(...args))

  return { address, refuse, direct }
})
