import * as Effect from "effect/Effect"
import { ClientConfig } from "../model/ClientConfig.ts"
import { type AccessDeniedError, BrokerError, InvalidConfigError, UnsupportedFeatureError } from "../model/errors.ts"
import { type Filter, toSubscriptionData } from "../protocol/Filter.ts"
import { CheckFilter } from "../protocol/requests/membership.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import { makeCall } from "../remoting/call.ts"
import type { RemotingClient } from "../remoting/RemotingClient.ts"
import * as Offsets from "./offsets.ts"
import { mastersOf, type Route } from "./Route.ts"
import { RouteCache } from "./RouteCache.ts"

type Services = ClientConfig | RemotingClient | RouteCache

/** Fails only if access is denied. Other faults may pass, and the loops that meet them report them. */
export const onlyDenial = <R>(
  request: Effect.Effect<unknown, Offsets.OffsetError, R>,
): Effect.Effect<void, AccessDeniedError, R> =>
  Effect.matchEffect(request, {
    onSuccess: () => Effect.void,
    onFailure: (error) => (error._tag === "AccessDeniedError" ? Effect.fail(error) : Effect.void),
  })

const filterFault = (error: BrokerError): InvalidConfigError | UnsupportedFeatureError | undefined => {
  if (error.code === ResponseCode.SubscriptionParseFailed) {
    return new InvalidConfigError({ field: "sql", reason: `the broker cannot parse it: ${error.remark}`, cause: error })
  }
  if (error.code !== ResponseCode.SystemError) return undefined
  const advice = "Set enablePropertyFilter=true on it, or filter by tags."
  return new UnsupportedFeatureError({ feature: "SQL filters", address: error.address, advice })
}

/** A static topic's offsets and send-backs belong to whichever broker had the queue at the time. */
export const staticTopicError = ({ brokers, isStatic }: Route): UnsupportedFeatureError | undefined =>
  isStatic
    ? new UnsupportedFeatureError({
        feature: "reading a static topic with this client",
        address: [...brokers.values()][0]?.master ?? "",
        advice: "Use an ordinary topic, or read this one with the Java client.",
      })
    : undefined

/** Why a topic cannot be read whole, or on these brokers. A route only leaves such queues out. */
export const unreadableError = (
  route: Route,
  brokerNames: ReadonlyArray<string> = [...route.brokers.keys()],
): UnsupportedFeatureError | BrokerError | undefined => {
  const closed = route.closedToReads?.find((name) => brokerNames.includes(name))
  if (closed === undefined) return staticTopicError(route)
  return new BrokerError({
    address: route.brokers.get(closed)?.master ?? closed,
    code: ResponseCode.NoPermission,
    remark: `the topic has no read permission on ${closed}. Give it the permission read-write, and check brokerPermission`,
  })
}

/** Asks every master whether it can run an SQL filter. A pull would not say: with bad SQL it gives every message. */
export const checkFilter = Effect.fnUntraced(function* (
  route: Route,
  group: string,
  filter: Filter,
): Effect.fn.Return<void, AccessDeniedError | InvalidConfigError | UnsupportedFeatureError, Services> {
  if (filter.type === "TAG") return
  const { clientId } = yield* ClientConfig
  const call = yield* makeCall
  // A broker stops parsing at a word that it does not know, such as LIKE, and says nothing unless a bracket is open.
  const bracketed = { ...filter, expression: `(${filter.expression})` }
  const body = { clientId, group, subscriptionData: toSubscriptionData(route.topic, bracketed, 0) }
  const check = (
    address: string,
  ): Effect.Effect<unknown, AccessDeniedError | InvalidConfigError | UnsupportedFeatureError> =>
    Effect.catch(call(address, CheckFilter, { body }), (error): ReturnType<typeof check> => {
      const fault = error._tag === "BrokerError" ? filterFault(error) : undefined
      return fault ?? onlyDenial(Effect.fail(error))
    })
  yield* Effect.forEach(mastersOf(route), check, { concurrency: "unbounded" })
})

/**
 * A topic's route, if it can be found now and this group may read it. The question comes before the group joins the
 * heartbeat, because a broker would refuse the client's other groups along with it.
 */
export const admit = Effect.fnUntraced(function* (
  topic: string,
  group: string,
  filter: Filter,
): Effect.fn.Return<Route | undefined, AccessDeniedError | InvalidConfigError | UnsupportedFeatureError, Services> {
  const offsets = yield* Offsets.make
  const route = yield* Effect.orElseSucceed((yield* RouteCache).get(topic), () => undefined)
  if (route === undefined) return undefined
  const isStatic = staticTopicError(route)
  if (isStatic !== undefined) return yield* isStatic
  const oneEach = route.readQueues.filter(({ queueId }) => queueId === 0)
  yield* Effect.forEach(oneEach, (queue) => onlyDenial(offsets.committed(group, queue)), { concurrency: "unbounded" })
  yield* checkFilter(route, group, filter)
  return route
})
