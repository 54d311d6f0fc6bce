import * as Effect from "effect/Effect"
import { ClientConfig } from "../model/ClientConfig.ts"
import { type AccessDeniedError, BrokerError, InvalidConfigError, UnsupportedFeatureError } from "../model/errors.ts"
import { type Filter, toSubscriptionData } from "../protocol/Filter.ts"
import { CheckFilter } from "../protocol/requests/membership.ts"
import { Pull } from "../protocol/requests/pull.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import { makeCall } from "../remoting/call.ts"
import type { RemotingClient } from "../remoting/RemotingClient.ts"
import * as Features from "./features.ts"
import * as Offsets from "./offsets.ts"
import type { Broker, Route } from "./Route.ts"
import { RouteCache } from "./RouteCache.ts"

type Services = ClientConfig | RemotingClient | RouteCache

const maxQueuesTried = 16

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
  if (error.code !== ResponseCode.SystemError || !/not support/.test(error.remark)) return undefined
  const advice = "Set enablePropertyFilter=true on it, or filter by tags."
  return new UnsupportedFeatureError({ feature: "SQL filters", address: error.address, advice })
}

/** A static topic's offsets and send-backs belong to whichever broker had the queue at the time. */
const staticTopicError = ({ brokers, isStatic }: Route): UnsupportedFeatureError | undefined =>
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
  const features = yield* Features.make
  const pullNone = { ...Offsets.plainPull, consumerGroup: group, maxMsgNums: 1, expressionType: filter.type }

  // A proxy says yes to any filter. But a broker that has compiled this one gives no message for it.
  const checkByPulls = Effect.fnUntraced(function* (address: string, brokerName: string) {
    for (const queue of route.readQueues.filter((one) => one.brokerName === brokerName).slice(0, maxQueuesTried)) {
      const request = { ...queue, ...pullNone, subscription: `${bracketed.expression} AND 1 = 0` }
      const first = yield* call(address, Pull, { ...request, queueOffset: 0 })
      if (first.maxOffset <= first.minOffset) continue
      const reply =
        first.minOffset === 0 ? first : yield* call(address, Pull, { ...request, queueOffset: first.minOffset })
      if (reply.body.length === 0) return
      const remark = "a pull with it gave messages that it cannot match"
      return yield* new BrokerError({ address, code: ResponseCode.SubscriptionParseFailed, remark })
    }
  })

  const check = ({
    master,
    name,
  }: Broker): Effect.Effect<unknown, AccessDeniedError | InvalidConfigError | UnsupportedFeatureError> => {
    if (master === undefined) return Effect.void
    const asked = Effect.flatMap(features.has(master, "filterCheck"), (hasCheck) =>
      hasCheck ? Effect.asVoid(call(master, CheckFilter, { body })) : checkByPulls(master, name),
    )
    return Effect.catch(asked, (error): ReturnType<typeof check> => {
      const fault = error._tag === "BrokerError" ? filterFault(error) : undefined
      return fault ?? onlyDenial(Effect.fail(error))
    })
  }
  yield* Effect.forEach(route.brokers.values(), check, { concurrency: "unbounded" })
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
