import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Layer from "effect/Layer"
import * as Order from "effect/Order"
import * as Stream from "effect/Stream"
import * as SubscriptionRef from "effect/SubscriptionRef"
import { isDeepStrictEqual } from "node:util"
import * as Background from "../runtime/background.ts"
import { ClientConfig } from "../model/ClientConfig.ts"
import {
  type CallError,
  ClientClosedError,
  type NameServerUnavailableError,
  TopicNotFoundError,
} from "../model/errors.ts"
import { Health } from "../model/Health.ts"
import { oncePer } from "../runtime/layers.ts"
import { GetClusterInfo, GetRoute } from "../protocol/requests/nameServer.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import { makeCall, orNone } from "../remoting/call.ts"
import type { RemotingClient } from "../remoting/RemotingClient.ts"
import * as BrokersInUse from "./brokersInUse.ts"
import * as NameServers from "./nameServers.ts"
import { addressesOf, type Broker, type Route, toBroker, toRoute } from "./Route.ts"
import * as Wakeup from "../runtime/wakeup.ts"

/** What looking up a route can fail with. */
export type RouteError = NameServerUnavailableError | TopicNotFoundError | ClientClosedError

/** What `RouteCache` provides. */
export interface RouteCacheService {
  /** The last good route, looked up if there is none. */
  readonly get: (topic: string) => Effect.Effect<Route, RouteError>
  /** The last good route, with no I/O. A route that has not changed is the same object. */
  readonly peek: (topic: string) => Route | undefined
  /** What the NameServers say now. */
  readonly refresh: (topic: string) => Effect.Effect<Route, RouteError>
  /** The topic was deleted: drop its last good route now. */
  readonly forget: (topic: string) => Effect.Effect<void>
  /** Something failed at this address: look again soon, and often for a while, at the routes that have it. */
  readonly suspect: (address: string) => void
  /** A topic's route and each change to it. Undefined while the topic does not exist. */
  readonly changes: (topic: string) => Stream.Stream<Route | undefined>
  /** The brokers of the routes in use, and each change to them. */
  readonly brokers: Stream.Stream<ReadonlyArray<Broker>>
  /** Every broker that a NameServer knows now. */
  readonly cluster: Effect.Effect<ReadonlyArray<Broker>, NameServers.NameServerError>
  readonly nameServers: Effect.Effect<ReadonlyArray<string>>
}

interface Entry {
  readonly topic: string
  readonly wakeup: Wakeup.Wakeup
  /** Null until a NameServer has answered. */
  readonly state: SubscriptionRef.SubscriptionRef<Route | undefined | null>
  /** The outcome of the next lookup to start. */
  next: Deferred.Deferred<Route, RouteError>
  running: Deferred.Deferred<Route, RouteError> | undefined
  wanted: boolean
  watchers: number
  usedAt: number
  foundAt: number
  eagerUntil: number
  pause: number
}

const maxEntries = 10_000
const unusedMillis = 10 * 60_000
// A NameServer that restarts knows no topic until the brokers next register, and drops a silent broker after as long.
const registrationMillis = 120_000
const shortestPause = 100
const longestEagerPause = 2000
const eagerMillis = 30_000

const make = Effect.gen(function* () {
  const config = yield* ClientConfig
  const health = yield* Health
  const call = yield* makeCall
  const nameServers = yield* NameServers.make
  const background = yield* Background.make
  const entries = new Map<string, Entry>()
  const brokers = yield* BrokersInUse.make
  let unreachable = false
  let closed = false
  yield* Effect.addFinalizer(() => Effect.sync(() => (closed = true)))

  const lookUpAt = (address: string, topic: string): Effect.Effect<Route | undefined, CallError> =>
    call(address, GetRoute, { topic }).pipe(
      Effect.map(({ body }) => toRoute(topic, body, config.mapAddress)),
      orNone(ResponseCode.TopicNotExist),
    )

  const routeOf = (entry: Entry | undefined): Route | undefined =>
    (entry && SubscriptionRef.getUnsafe(entry.state)) ?? undefined

  const beEager = (entry: Entry, millis: number): void => {
    entry.eagerUntil = Math.max(entry.eagerUntil, background.now() + millis)
    entry.pause = shortestPause
  }

  const store = Effect.fnUntraced(function* (entry: Entry, found: Route | undefined) {
    const previous = SubscriptionRef.getUnsafe(entry.state)
    if (found !== undefined) entry.foundAt = background.now()
    else if (previous && background.now() - entry.foundAt < registrationMillis) return
    if (isDeepStrictEqual(previous, found)) return
    // Brokers come and go in bunches: a new topic spreads to the others, and one that left tends to return.
    if (previous !== null) {
      const shrank = previous && found && addressesOf(found).length < addressesOf(previous).length
      beEager(entry, shrank ? registrationMillis : eagerMillis)
    }
    const replaced = yield* SubscriptionRef.getAndSet(entry.state, found)
    yield* brokers.replace(replaced ?? undefined, found)
  })

  const lookUp = Effect.fnUntraced(function* (entry: Entry): Effect.fn.Return<Route, RouteError> {
    const found = yield* nameServers
      .ask((address) => lookUpAt(address, entry.topic))
      .pipe(
        Effect.tapErrorTag("NameServerUnavailableError", ({ message }) => {
          unreachable = true
          return health.report({ kind: "NameServerUnreachable", subject: "all NameServers", message })
        }),
      )
    unreachable = false
    yield* store(entry, found)
    return (found && routeOf(entry)) ?? (yield* new TopicNotFoundError({ topic: entry.topic }))
  })

  const isUnused = (entry: Entry): boolean => {
    // Only a lookup notices that the NameServers are back, so the last topic stays until they are.
    if (entry.watchers > 0 || entry.wanted || (unreachable && entries.size === 1)) return false
    const keptFor = routeOf(entry) === undefined ? eagerMillis : unusedMillis
    return entries.size > maxEntries || background.now() - entry.usedAt > keptFor
  }

  // One fiber per topic makes every lookup of it, so that there is one at a time and callers share it.
  const maintain = Effect.fnUntraced(
    function* (entry: Entry) {
      yield* Effect.yieldNow
      do {
        const outcome = (entry.running = entry.next)
        entry.next = Deferred.makeUnsafe()
        entry.wanted = false
        const exit = yield* Effect.exit(lookUp(entry))
        entry.running = undefined
        yield* Deferred.done(outcome, exit)
        const eager = Exit.isFailure(exit) || background.now() < entry.eagerUntil
        const pause = eager ? Math.min(entry.pause, config.routeRefreshInterval) : config.routeRefreshInterval
        entry.pause = Math.min(entry.pause * 2, longestEagerPause)
        if (entries.size <= maxEntries || !isUnused(entry)) yield* entry.wakeup.wait(pause)
      } while (!isUnused(entry))
      entries.delete(entry.topic)
      yield* brokers.replace(routeOf(entry), undefined)
    },
    (effect, entry) =>
      Effect.onInterrupt(effect, () =>
        Effect.forEach([entry.running, entry.next], (outcome) =>
          outcome === undefined ? Effect.void : Deferred.fail(outcome, new ClientClosedError()),
        ),
      ),
  )

  // `use` is called in the step that finds the entry, so that the entry cannot be dropped in between.
  const withEntry = <A, E>(topic: string, use: (entry: Entry) => Effect.Effect<A, E>): Effect.Effect<A, E> =>
    Effect.flatMap(SubscriptionRef.make<Route | undefined | null>(null), (state) => {
      const now = background.now()
      let entry = entries.get(topic)
      if (entry === undefined) {
        const parts = { topic, state, wakeup: Wakeup.make(), next: Deferred.makeUnsafe<Route, RouteError>() }
        const timing = { usedAt: now, foundAt: now, eagerUntil: now, pause: shortestPause }
        entries.set(topic, (entry = { ...parts, ...timing, running: undefined, wanted: true, watchers: 0 }))
        background.fork(maintain(entry))
      }
      entry.usedAt = now
      return use(entry)
    })

  const awaitLookup = (topic: string, joinRunning: boolean): Effect.Effect<Route, RouteError> =>
    withEntry(topic, (entry): Effect.Effect<Route, RouteError> => {
      if (closed) return new ClientClosedError()
      if (joinRunning && entry.running !== undefined) return Deferred.await(entry.running)
      const outcome = entry.next
      if (!entry.wanted) {
        entry.wanted = true
        entry.wakeup.ring()
      }
      return Deferred.await(outcome)
    })

  const peek = (topic: string): Route | undefined => {
    const entry = entries.get(topic)
    if (entry !== undefined) entry.usedAt = background.now()
    return routeOf(entry)
  }

  return RouteCache.of({
    peek,
    get: (topic) =>
      Effect.suspend(() => {
        const route = peek(topic)
        return route === undefined ? awaitLookup(topic, true) : Effect.succeed(route)
      }),
    refresh: (topic) => awaitLookup(topic, false),
    forget: (topic) =>
      Effect.suspend(() => {
        const entry = entries.get(topic)
        if (entry === undefined) return Effect.void
        entry.foundAt = -Infinity
        return store(entry, undefined)
      }),
    suspect: (address) => {
      const now = background.now()
      for (const entry of entries.values()) {
        const route = routeOf(entry)
        // However many failures there are, they start at most one burst of lookups in 2 seconds.
        if (route === undefined || entry.eagerUntil > now + eagerMillis - longestEagerPause) continue
        if (!addressesOf(route).includes(address)) continue
        const wasEager = entry.eagerUntil > now
        entry.eagerUntil = now + eagerMillis
        if (!wasEager) entry.pause = shortestPause
        entry.wakeup.ring()
      }
    },
    changes: (topic) =>
      Stream.unwrap(
        Effect.acquireRelease(
          withEntry(topic, (entry) => {
            entry.watchers++
            return Effect.succeed(entry)
          }),
          (entry) => Effect.sync(() => entry.watchers--),
        ).pipe(Effect.map((entry) => Stream.filter(SubscriptionRef.changes(entry.state), (route) => route !== null))),
      ),
    brokers: brokers.changes,
    cluster: nameServers
      .ask((address) =>
        Effect.map(call(address, GetClusterInfo, {}), ({ body }) => {
          const found = Object.values(body.brokerAddrTable).map((data) => toBroker(data, config.mapAddress))
          return found.length === 0 ? undefined : found.toSorted((a, b) => Order.String(a.name, b.name))
        }),
      )
      .pipe(Effect.map((found) => found ?? [])),
    nameServers: Effect.sync(nameServers.addresses),
  })
})

/** Topic to queues to addresses, kept fresh in the background. Building it checks that a NameServer answers. */
export class RouteCache extends Context.Service<RouteCache, RouteCacheService>()("effect-rocketmq/RouteCache") {
  /** Asks the NameServers of ClientConfig. */
  static readonly layer: Layer.Layer<RouteCache, NameServerUnavailableError, ClientConfig | Health | RemotingClient> =
    oncePer([ClientConfig], Layer.effect(RouteCache, make))
}
