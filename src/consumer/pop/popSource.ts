import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Scope from "effect/Scope"
import { checkSupport } from "../../cluster/popSupport.ts"
import type { Route } from "../../cluster/Route.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import { RemotingClient } from "../../remoting/RemotingClient.ts"
import { ByteBudget } from "../../runtime/byteBudget.ts"
import { finishWithin } from "../../runtime/shutdown.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { Member } from "../group/member.ts"
import * as PullSource from "../pull/pullSource.ts"
import { makeWindows } from "../receiveWindow.ts"
import { makeAssignments, type Source } from "../source.ts"
import * as PopLoop from "./popLoop.ts"

/** Pops every queue of the subscribed topics, side by side with the group's other members. */
export const make = Effect.gen(function* () {
  const { requestTimeout } = yield* ClientConfig
  const { settings, subscriptions } = yield* Member
  const [supervisor, routes, budget] = yield* Effect.all([Supervisor, RouteCache, ByteBudget.key])
  yield* Effect.forEach(subscriptions.values(), checkSupport, { concurrency: 8 })
  // Redriven dead letters come on the group's plain retry topic, which can only be pulled. This also commits `from`.
  const retries = yield* PullSource.make("retry topic only")
  const assignments = yield* makeAssignments
  // The loops outlive the finalizer below, which waits for them.
  const loopScope = yield* Scope.fork(yield* Effect.scope, "parallel")
  const loops: Array<PopLoop.PopLoop> = []
  const state = { isPaused: false, isStopped: false }
  const owner: PopLoop.Owner = {
    share: () => budget.limit / 2 / (loops.length + 1),
    isActive: () => !state.isPaused && !state.isStopped,
    closing: Latch.makeUnsafe(false),
    windowOf: makeWindows(supervisor.background.now),
  }

  const change = (changes: Partial<typeof state>): void => {
    Object.assign(state, changes)
    for (const loop of loops) loop.activityChanged()
  }

  yield* Effect.addFinalizer(
    Effect.fnUntraced(function* () {
      change({ isStopped: true })
      owner.closing.openUnsafe()
      let isHeard = false
      const drained = Effect.forEach(loops, (loop) => loop.drained)
      yield* finishWithin(
        2 * requestTimeout,
        Effect.map(drained, (all) => (isHeard = all.every(Boolean))),
      )
      if (isHeard) return
      yield* Effect.logWarning(
        `Group ${settings.group} closed before a broker heard of its last messages, so they come again within ${settings.invisibleFor} ms.`,
      )
    }),
  )

  for (const subscription of subscriptions.values()) {
    const byBroker = new Map<string, PopLoop.PopLoop>()
    const follow = Effect.fnUntraced(function* (route: Route | undefined) {
      const readable = new Set(route?.readQueues.map(({ brokerName }) => brokerName))
      for (const name of [...readable].filter((brokerName) => !byBroker.has(brokerName))) {
        const loop = yield* Scope.provide(PopLoop.make(owner, subscription, name), loopScope)
        byBroker.set(name, loop)
        loops.push(loop)
      }
      for (const [name, loop] of byBroker)
        loop.setMaster(readable.has(name) ? route?.brokers.get(name)?.master : undefined)
      yield* assignments.set(subscription.wireTopic, route?.readQueues ?? [])
    })
    yield* supervisor.watch("the watch of a route", () => routes.changes(subscription.wireTopic), follow)
  }

  const remoting = yield* RemotingClient
  yield* supervisor.watch(
    "the watch of the connections",
    () => remoting.connections,
    ({ _tag, address }) => {
      if (_tag === "Closed") for (const loop of loops) loop.connectionClosed(address)
    },
  )

  const source: Source = {
    ...retries,
    stop: () => {
      retries.stop()
      change({ isStopped: true })
    },
    setPaused: (isPaused) => change({ isPaused }),
    assignments: assignments.changes,
    lag: () => loops.reduce((sum, loop) => sum + loop.lag(), retries.lag()),
  }
  return source
})
