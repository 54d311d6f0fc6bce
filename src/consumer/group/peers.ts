import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import { ClientConfig } from "../../model/ClientConfig.ts"
import type { CallError } from "../../model/errors.ts"
import * as Filter from "../../protocol/Filter.ts"
import type { Output } from "../../protocol/Request.ts"
import { AskMember } from "../../protocol/requests/callbacks.ts"
import { GetConsumerConnections } from "../../protocol/requests/membership.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { makeCall } from "../../remoting/call.ts"
import { coalesce } from "../../runtime/coalesce.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { type Filters, type Profile, readersOf, sharesProperty } from "./disagreement.ts"
import { Member } from "./member.ts"

/** A group as one broker sees it. Its table has one filter for each topic, which may be any member's. */
export type GroupView = Output<typeof GetConsumerConnections>["body"]

/** What the other members of the group subscribe to, so that a rolling deploy makes none of them miss a message. */
export class Peers extends Context.Service<
  Peers,
  {
    /** This member's own. */
    readonly own: Profile
    /** Asks a broker for the members, and each new member for its subscriptions. Undefined if the broker will not say. */
    readonly look: (address: string) => Effect.Effect<GroupView | undefined, CallError>
    /** Undefined for a member that has not answered. */
    readonly profiles: () => ReadonlyArray<Profile | undefined>
    /** Forgets what may be out of date, so that the next `look` learns it again. */
    readonly doubt: (what: "answers" | "table") => void
    /** The others' filters for a topic, where they differ from ours. */
    readonly filtersOf: (topic: string) => ReadonlyArray<Filter.Filter>
    /** What to read from a topic: our own messages, and as far as possible the others'. */
    readonly filterFor: (topic: string) => Filter.Filter
    /** Whether `filterFor` has ever been wider than our own filter. */
    readonly state: { readonly hasWidened: boolean }
    /** Each is called when `filterFor` may have changed. */
    readonly onChange: Set<() => void>
    /** Those of the members that should share a topic's queues. */
    readonly readers: (
      topic: string,
      ids: ReadonlyArray<string>,
      address: string,
    ) => Effect.Effect<ReadonlyArray<string>>
  }
>()("effect-rocketmq/consumer/Peers") {}

interface Peer {
  profile: Profile | undefined
  /** When to ask it next. */
  askAt: number
  failures: number
  missingSince: number
}

// A member that has vanished must not hold up commits and rebalancing for long.
const askMillis = 1000
// A broker that has just restarted does not list every member yet.
const lingerMillis = 5000
const refusedMillis = 60_000
const none: ReadonlyArray<never> = []

const toFilters = (data: Output<typeof AskMember>["body"]["subscriptionSet"]): Filters =>
  new Map(data.map((one) => [one.topic, Filter.fromSubscriptionData(one)]))

export const make = Effect.gen(function* () {
  const { clientId } = yield* ClientConfig
  const { filters, settings, wireGroup: consumerGroup } = yield* Member
  const { background } = yield* Supervisor
  const call = yield* makeCall
  const own: Profile = { filters, isOurs: true, isLitePull: false }
  const peers = new Map<string, Peer>()
  const looks = new Map<string, Effect.Effect<GroupView | undefined, CallError>>()
  const onChange = new Set<() => void>()
  const state = { hasWidened: false }
  /** Filters that were seen in a broker's table. They stand in for the members that do not answer. */
  const tabled = new Map<string, readonly [topic: string, Filter.Filter]>()
  let differing = new Map<string, Array<Filter.Filter>>()
  let refusedUntil = 0

  const filterFor = (topic: string): Filter.Filter =>
    (differing.get(topic) ?? none).reduce(Filter.widen, filters.get(topic) ?? Filter.everything)

  const update = (): void => {
    const all = [...peers.values()]
    const wanted = all.flatMap(({ profile }) => [...(profile?.filters ?? none)])
    if (all.some(({ profile }) => profile === undefined))
      wanted.push(...[...tabled.values()].map((one) => [...one] as [string, Filter.Filter]))
    const wasSame = differing.size === 0
    differing = new Map()
    for (const [topic, filter] of settings.delivery === "broadcast" ? none : wanted) {
      const known = differing.get(topic) ?? []
      const isKnown = [...known, filters.get(topic)].some((other) => other && Filter.isSame(other, filter))
      if (!isKnown) differing.set(topic, [...known, filter])
    }
    state.hasWidened ||= differing.size > 0
    if (!wasSame || differing.size > 0) for (const listener of onChange) listener()
  }

  const ask = (address: string, id: string, peer: Peer): Effect.Effect<void> =>
    Effect.suspend(() => {
      peer.askAt = background.now() + Math.min(askMillis * 2 ** ++peer.failures, refusedMillis)
      const request = call(address, AskMember, { consumerGroup, clientId: id, jstackEnable: false }, askMillis)
      return Effect.ignore(
        Effect.map(request, ({ body: { properties, subscriptionSet } }) => {
          const isLitePull = properties.PROP_CONSUME_TYPE === "CONSUME_ACTIVELY"
          peer.profile = { filters: toFilters(subscriptionSet), isOurs: sharesProperty in properties, isLitePull }
          Object.assign(peer, { askAt: Infinity, failures: 0 })
        }),
      )
    })

  const noteTable = ({ subscriptionTable }: GroupView): void => {
    for (const [topic, filter] of toFilters(Object.values(subscriptionTable))) {
      const key = `${topic} ${filter.expression}`
      if (tabled.has(key)) continue
      tabled.set(key, [topic, filter])
      const has = (profile?: Profile): boolean => {
        const other = profile?.filters.get(topic)
        return other !== undefined && Filter.isSame(other, filter)
      }
      // A member may have opened its consumer again, under the same id and with other subscriptions.
      if (has(own) || [...peers.values()].some(({ profile }) => profile === undefined || has(profile))) continue
      for (const peer of peers.values()) peer.askAt = 0
    }
  }

  const lookAt = Effect.fnUntraced(function* (address: string) {
    if (background.now() < refusedUntil) return undefined
    const view = yield* call(address, GetConsumerConnections, { consumerGroup }).pipe(
      Effect.map(({ body }): GroupView | undefined => body),
      Effect.catch((error) => {
        const code = error._tag === "BrokerError" ? error.code : undefined
        if (code === ResponseCode.ConsumerNotOnline) return Effect.succeed({ connectionSet: [], subscriptionTable: {} })
        if (code !== ResponseCode.NotSupported && error._tag !== "AccessDeniedError") return Effect.fail(error)
        refusedUntil = background.now() + refusedMillis
        return Effect.undefined
      }),
    )
    if (view === undefined) return undefined
    const now = background.now()
    const ids = new Set(view.connectionSet.map((connection) => connection.clientId).filter((id) => id !== clientId))
    for (const id of ids)
      if (!peers.has(id)) peers.set(id, { profile: undefined, askAt: 0, failures: 0, missingSince: 0 })
    for (const [id, peer] of peers) {
      peer.missingSince = ids.has(id) ? Infinity : Math.min(peer.missingSince, now)
      if (now >= peer.missingSince + lingerMillis) peers.delete(id)
    }
    noteTable(view)
    const due = [...peers].filter(([id, { askAt }]) => ids.has(id) && now >= askAt)
    const asked = Effect.forEach(due, ([id, peer]) => ask(address, id, peer), { concurrency: 8 })
    if (due.length > 0) yield* Effect.timeoutOption(asked, askMillis)
    update()
    return view
  })

  const look = (address: string): Effect.Effect<GroupView | undefined, CallError> => {
    const known = looks.get(address) ?? coalesce(lookAt(address))
    if (looks.size >= 1000) looks.clear()
    looks.set(address, known)
    return known
  }

  return Peers.of({
    own,
    look,
    state,
    onChange,
    filterFor,
    filtersOf: (topic) => differing.get(topic) ?? none,
    profiles: () =>
      [...peers.values()].flatMap(({ missingSince, profile }) => (missingSince === Infinity ? [profile] : [])),
    doubt: (what) => {
      if (what === "table") tabled.clear()
      else if (differing.size > 0) for (const peer of peers.values()) if (peer.failures === 0) peer.askAt = 0
    },
    readers: Effect.fnUntraced(function* (topic, ids, address) {
      const isDue = (id: string): boolean => id !== clientId && background.now() >= (peers.get(id)?.askAt ?? 0)
      if (ids.some(isDue)) yield* Effect.ignore(look(address))
      const profileOf = (id: string): Profile | undefined => (id === clientId ? own : peers.get(id)?.profile)
      return readersOf(topic, ids, profileOf, settings.ordered, background.epochMillis())
    }),
  })
})
