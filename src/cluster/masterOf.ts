import * as Effect from "effect/Effect"
import { ConnectionError } from "../model/errors.ts"
import { RouteCache, type RouteError } from "./RouteCache.ts"

/** Finds the master of one of a topic's brokers. */
export type MasterOf = (
  topic: string,
  brokerName: string,
) => Effect.Effect<{ readonly address: string; readonly cluster: string }, RouteError | ConnectionError>

export const makeMasterOf: Effect.Effect<MasterOf, never, RouteCache> = Effect.map(RouteCache, (routes) =>
  Effect.fnUntraced(function* (topic, brokerName) {
    const cached = routes.peek(topic)?.brokers.get(brokerName)
    const broker = cached?.master === undefined ? (yield* routes.refresh(topic)).brokers.get(brokerName) : cached
    if (broker?.master !== undefined) return { address: broker.master, cluster: broker.cluster }
    return yield* new ConnectionError({
      address: brokerName,
      notSent: true,
      cause: "the topic's route has no master there",
    })
  }),
)
