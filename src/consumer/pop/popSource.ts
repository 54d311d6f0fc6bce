import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import * as SubscriptionRef from "effect/SubscriptionRef"
import type { Route } from "../../cluster/Route.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import type { InvalidConfigError, UnsupportedFeatureError } from "../../model/errors.ts"
import { compareQueues, type MessageQueue } from "../../model/Message.ts"
import { finishWithin } from "../../runtime/shutdown.ts"
import { Namespace } from "../../naming/Namespace.ts"
import { makeCall } from "../../remoting/call.ts"
import type { RemotingClient } from "../../remoting/RemotingClient.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import * as PullSource from "../pull/pullSource.ts"
import type { RebalanceService } from "../RebalanceService.ts"
import type { Member, Source } from "../handling/delivery.ts"
import { PopLoop, type PopLoopContext } from "./popLoop.ts"
import { checkSupport } from "./support.ts"

type Services = ClientConfig | Namespace | RebalanceService | RemotingClient | RouteCache | Scope.Scope

/** Pops every queue of the subscribed topics, side by side with the group's other members. */
export const make = Effect.fnUntraced(function* (
  member: Member,
): Effect.fn.Return<Source, InvalidConfigError | UnsupportedFeatureError, Services> {
  const { background, subscriptions, budget, settings } = member
  const { requestTimeout } = yield* ClientConfig
  const routes = yield* RouteCache
  yield* Effect.forEach(subscriptions.values(), checkSupport, { concurrency: 8 })
  // Redriven dead letters come on the group's plain retry topic, which can only be pulled. This also commits `from`.
  const retries = yield* PullSource.make({ ...member, settings: { ...settings, delivery: "cluster" } }, [])

  const feeds: Array<PopLoop> = []
  const assigned = new Map<string, ReadonlyArray<MessageQueue>>()
  const assignments = yield* SubscriptionRef.make<ReadonlyArray<MessageQueue> | undefined>(undefined)
  let isPaused = false
  let isStopped = false

  const context: PopLoopContext = {
    member,
    call: yield* makeCall,
    requestTimeout,
    unwrap: (yield* Namespace).unwrap,
    suspect: routes.suspect,
    share: () => budget.limit / 2 / (feeds.length + 1),
    isActive: () => !isPaused && !isStopped,
    closing: Latch.makeUnsafe(false),
  }

  const follow = (subscription: CheckedSubscription): Effect.Effect<void> => {
    const byBroker = new Map<string, PopLoop>()
    const apply = (route: Route | undefined): Effect.Effect<void> => {
      const queues = route?.readQueues ?? []
      const readable = new Set(queues.map(({ brokerName }) => brokerName))
      for (const name of new Set([...readable, ...byBroker.keys()])) {
        const master = readable.has(name) ? route?.brokers.get(name)?.master : undefined
        const known = byBroker.get(name)
        known?.setAddress(master)
        if (known !== undefined || master === undefined) continue
        const feed = new PopLoop(context, subscription, name, master)
        byBroker.set(name, feed)
        feeds.push(feed)
      }
      assigned.set(subscription.wireTopic, queues)
      if (assigned.size < subscriptions.size) return Effect.void
      return SubscriptionRef.set(assignments, [...assigned.values()].flat().toSorted(compareQueues))
    }
    return Stream.runForEach(routes.changes(subscription.wireTopic), (route) => Effect.suspend(() => apply(route)))
  }
  for (const subscription of subscriptions.values()) background.fork(follow(subscription))

  const stop = (): void => {
    isStopped = true
    retries.stop()
    for (const feed of feeds) feed.activityChanged()
  }

  yield* Effect.addFinalizer(
    Effect.fnUntraced(function* () {
      stop()
      context.closing.openUnsafe()
      const drained = Effect.forEach(feeds, (feed) => feed.drained())
      if ((yield* finishWithin(2 * requestTimeout, drained)) && !feeds.some(({ claims }) => claims.isCutShort)) return
      yield* Effect.logWarning(
        `Group ${settings.group} closed before a broker heard of its last messages, so they come again within ${settings.invisibleFor} ms.`,
      )
    }),
  )

  return {
    ...retries,
    stop,
    setPaused: (paused) => {
      isPaused = paused
      for (const feed of feeds) feed.activityChanged()
    },
    assignments: Stream.filter(SubscriptionRef.changes(assignments), (queues) => queues !== undefined),
    lag: () => feeds.reduce((sum, { lag }) => sum + lag, retries.lag()),
  }
})
