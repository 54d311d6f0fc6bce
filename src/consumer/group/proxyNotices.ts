import * as Effect from "effect/Effect"
import * as Features from "../../cluster/features.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import { GetConsumerConnections } from "../../protocol/requests/membership.ts"
import { makeCall } from "../../remoting/call.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { Member } from "./member.ts"

const pollMillis = 1000
// How often a member that has no proxy looks whether that has changed.
const idleMillis = 60_000

/** A proxy never says that a group has changed, as a broker does. So behind one, a member asks every second. */
export const watch = Effect.fnUntraced(function* (onChange: () => void) {
  const { subscriptions, wireGroup: consumerGroup } = yield* Member
  const [routes, features, call, { fork }] = yield* Effect.all([RouteCache, Features.make, makeCall, Supervisor])
  let last: string | undefined

  const anyMaster = (): string | undefined => {
    for (const topic of subscriptions.keys()) {
      for (const { master } of routes.peek(topic)?.brokers.values() ?? []) if (master !== undefined) return master
    }
    return undefined
  }

  /** Succeeds with the pause before the next look. */
  const look = Effect.gen(function* () {
    const address = anyMaster()
    if (address === undefined) return pollMillis * 5
    if (yield* features.has(address, "memberNotices")) return idleMillis
    const { body } = yield* call(address, GetConsumerConnections, { consumerGroup })
    const members = body.connectionSet.map(({ clientId }) => clientId).toSorted()
    // Our own topics too: sharing out a new one may have counted a member that came and went between two looks.
    const seen = JSON.stringify([members, Object.keys(body.subscriptionTable).toSorted(), [...subscriptions.keys()]])
    if (seen !== last) onChange()
    last = seen
    return pollMillis
  })

  const pause = Effect.orElseSucceed(look, () => pollMillis * 5)
  yield* fork("the watch of the members", Effect.forever(Effect.flatMap(pause, Effect.sleep)))
})
