import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { Heartbeat } from "../../cluster/Heartbeat.ts"
import { admit, checkFilter, onlyDenial, unreadableError } from "../../cluster/readAccess.ts"
import { mastersOf } from "../../cluster/Route.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import type {
  AccessDeniedError,
  DuplicateGroupError,
  InvalidConfigError,
  UnsupportedFeatureError,
} from "../../model/errors.ts"
import { printable, quote } from "../../model/text.ts"
import { Namespace } from "../../naming/Namespace.ts"
import * as Filter from "../../protocol/Filter.ts"
import { retryPrefix, retryTopic } from "../../protocol/names.ts"
import type { Output } from "../../protocol/Request.ts"
import { type ConsumerData, GetConsumerConnections } from "../../protocol/requests/membership.ts"
import { makeCall } from "../../remoting/call.ts"
import type { RemotingClient } from "../../remoting/RemotingClient.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { Wakeup } from "../../runtime/wakeup.ts"
import { Member } from "./member.ts"

export type JoinError = AccessDeniedError | DuplicateGroupError | InvalidConfigError | UnsupportedFeatureError

type Services = ClientConfig | Heartbeat | Member | Namespace | RemotingClient | RouteCache | Scope.Scope | Supervisor

/** A consumer's place in its group. */
export interface Membership {
  /** What its heartbeats say. */
  readonly data: Omit<ConsumerData, "groupName">
  readonly membersChanged: () => void
}

type GroupView = Output<typeof GetConsumerConnections>["body"]

const checkMillis = 30_000

/** How the subscriptions that a broker holds for the group, which are some member's, differ from ours. */
const differenceOf = (
  subscriptions: Member["Service"]["subscriptions"],
  view: GroupView,
  unwrap: (topic: string) => string,
): string | undefined => {
  const theirs = Object.values(view.subscriptionTable).filter(({ topic }) => !topic.startsWith(retryPrefix))
  if (theirs.length === 0) return undefined
  const extra = theirs.find(({ topic }) => !subscriptions.has(topic))
  if (extra !== undefined) return `another member reads ${printable(unwrap(extra.topic))}, and this one does not`
  for (const { filter, topic, wireTopic } of subscriptions.values()) {
    const other = view.subscriptionTable[wireTopic]
    if (other === undefined) return `this member reads ${topic}, and another does not`
    if (Filter.isSame(filter, other)) continue
    return `this member filters ${topic} by ${quote(filter.expression)}, and another by ${quote(other.subString)}`
  }
  return undefined
}

/** Checks that the consumer may read its topics, joins its group, and watches for what would leave messages unread. */
export const join: Effect.Effect<Membership, JoinError, Services> = Effect.gen(function* () {
  const { settings, subscriptions, wireGroup } = yield* Member
  const supervisor = yield* Supervisor
  const { background, problems } = supervisor
  const { clientId } = yield* ClientConfig
  const heartbeat = yield* Heartbeat
  const { unwrap } = yield* Namespace
  const routes = yield* RouteCache
  const call = yield* makeCall
  const who = `group ${settings.group}`
  const mismatch = problems.flag("GroupMismatch", who)
  const wakeup = new Wakeup(background)
  const isBroadcast = settings.delivery === "broadcast"
  let version = BigInt(background.epochMillis())
  let others: ReadonlyArray<string> = []
  let isMismatched = false

  const data: Membership["data"] = {
    consumeType: settings.delivery === "pop" ? "CONSUME_POP" : "CONSUME_PASSIVELY",
    messageModel: isBroadcast ? "BROADCASTING" : "CLUSTERING",
    consumeFromWhere:
      typeof settings.from === "number"
        ? "CONSUME_FROM_TIMESTAMP"
        : `CONSUME_FROM_${settings.from === "latest" ? "LAST" : "FIRST"}_OFFSET`,
    unitMode: false,
    get subscriptionDataSet() {
      const own = [...subscriptions.values()].map(({ filter, wireTopic }) =>
        Filter.toSubscriptionData(wireTopic, filter, version),
      )
      return isBroadcast ? own : [...own, Filter.toSubscriptionData(retryTopic(wireGroup), Filter.everything, version)]
    },
  }

  const masters = (): Array<string> => [
    ...new Set([...subscriptions.keys()].flatMap((topic) => [routes.peek(topic) ?? []].flat().flatMap(mastersOf))),
  ]

  const look = (address: string): Effect.Effect<GroupView, unknown> =>
    Effect.map(call(address, GetConsumerConnections, { consumerGroup: wireGroup }), ({ body }) => {
      // A broker keeps the filter with the highest version, so ours must pass these to be seen.
      for (const { subVersion } of Object.values(body.subscriptionTable)) {
        if (subVersion >= version && differenceOf(subscriptions, body, unwrap)) version = BigInt(subVersion) + 1n
      }
      return body
    })

  // The broker holds one member's subscriptions, and keeps them after it has gone. So a mismatch stands until a member
  // leaves; then each puts its own forward again, and any that still differ see the other's.
  const compare = Effect.fnUntraced(function* (address: string, hasJoined: boolean) {
    let view = yield* look(address)
    const ids = view.connectionSet.map((connection) => connection.clientId).filter((id) => id !== clientId)
    const someoneLeft = others.some((id) => !ids.includes(id))
    others = ids
    if (someoneLeft || (ids.length === 0 && hasJoined && differenceOf(subscriptions, view, unwrap))) {
      yield* heartbeat.ensure(address, { again: true })
      view = yield* look(address)
      isMismatched = false
    }
    const difference = ids.length > 0 ? differenceOf(subscriptions, view, unwrap) : undefined
    if (difference === undefined) return isMismatched ? undefined : mismatch.lower()
    mismatch.raise(
      `The members of ${who} differ: ${difference}. Each reads only its share of the queues, so messages are being missed. Give them the same subscriptions, or separate groups.`,
    )
    const isNews = !isMismatched
    isMismatched = true
    if (isNews && hasJoined) yield* heartbeat.ensure(address, { again: true })
  })

  // Broadcast members each read everything with their own filter, so they may differ.
  const check = (hasJoined: boolean): Effect.Effect<void> =>
    Effect.suspend(() => {
      const [address] = masters()
      return isBroadcast || address === undefined ? Effect.void : Effect.ignore(compare(address, hasJoined))
    })

  yield* Effect.forEach(subscriptions.values(), ({ filter, wireTopic }) => admit(wireTopic, wireGroup, filter), {
    concurrency: 8,
  })
  // Before our heartbeat replaces what the others have said.
  yield* check(false)
  yield* heartbeat.register({ role: "consumer", name: wireGroup, data })
  yield* Effect.forEach(masters(), (address) => onlyDenial(heartbeat.ensure(address)), { concurrency: "unbounded" })
  yield* supervisor.fork(
    "the check of the subscriptions",
    Effect.forever(Effect.andThen(wakeup.wait(checkMillis), check(true))),
  )

  const filterChecks = yield* supervisor.makeLoops("the check of a filter")
  const context = yield* Effect.context<ClientConfig | RemotingClient | RouteCache>()
  for (const { filter, topic, wireTopic } of subscriptions.values()) {
    const missing = problems.flag("TopicMissing", `${topic} for ${who}`)
    const unreadable = problems.flag("ConsumeFailing", `${topic} for ${who}`)
    yield* routes.watch(wireTopic, (route) => {
      const advice = "Check the name and the namespace, or create it."
      missing.set(route ? undefined : `The topic ${topic} does not exist, so the ${who} is waiting for it. ${advice}`)
      const refusal: Effect.Effect<void, Error, ClientConfig | RemotingClient | RouteCache> =
        route === undefined ? Effect.void : (unreadableError(route) ?? checkFilter(route, wireGroup, filter))
      const checked = Effect.match(Effect.provideContext(refusal, context), {
        onSuccess: () => unreadable.lower(),
        onFailure: ({ message }) => unreadable.raise(`The ${who} cannot read ${topic}. ${message}`),
      })
      filterChecks.run(topic, checked)
    })
  }

  return { data, membersChanged: wakeup.ring }
})
