import * as Effect from "effect/Effect"
import { ConnectionError } from "../model/errors.ts"
import type { Route } from "./Route.ts"
import type { RouteCacheService, RouteError } from "./RouteCache.ts"

/** The address of a broker's master in a route. Sends, locks and send-backs mean nothing on a slave. */
export const masterOf = (route: Route | undefined, brokerName: string): Effect.Effect<string, ConnectionError> => {
  const master = route?.brokers.get(brokerName)?.master
  return master === undefined
    ? new ConnectionError({ address: brokerName, notSent: true, cause: "no NameServer lists a master for it" })
    : Effect.succeed(master)
}

/** The same in a topic's last good route or, failing that, in a fresh one. */
export const findMaster = (
  routes: RouteCacheService,
  topic: string,
  brokerName: string,
): Effect.Effect<string, RouteError | ConnectionError> =>
  Effect.catch(masterOf(routes.peek(topic), brokerName), () =>
    Effect.flatMap(routes.refresh(topic), (route) => masterOf(route, brokerName)),
  )
