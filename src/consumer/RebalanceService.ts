import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Result from "effect/Result"
import * as Stream from "effect/Stream"
import { isDeepStrictEqual } from "node:util"
import { Heartbeat } from "../cluster/Heartbeat.ts"
import { addressesOf, type Route } from "../cluster/Route.ts"
import { RouteCache } from "../cluster/RouteCache.ts"
import { ClientConfig } from "../model/ClientConfig.ts"
import { BrokerError, type CallError, describe, InvalidConfigError } from "../model/errors.ts"
import type { Health } from "../model/Health.ts"
import { type MessageQueue, queueKey } from "../model/Message.ts"
import { quote } from "../model/text.ts"
import { Namespace } from "../naming/Namespace.ts"
import { GetMembers, MembersChanged } from "../protocol/requests/membership.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import { makeCall } from "../remoting/call.ts"
import { RemotingClient } from "../remoting/RemotingClient.ts"
import { failuresToReport, pauseAfter } from "../runtime/backoff.ts"
import { oncePer } from "../runtime/layers.ts"
import { Supervisor } from "../runtime/supervisor.ts"
import { Wakeup } from "../runtime/wakeup.ts"
import type { Allocation } from "./Allocation.ts"

/** One topic of one group, by wire names. The group is registered with `Heartbeat` already. */
export interface Share {
  readonly group: string
  readonly topic: string
  readonly allocation: Allocation
  /** Which of the members that a broker has listed are to share the queues. Default: all. */
  readonly readers?: (clientIds: ReadonlyArray<string>, address: string) => Effect.Effect<ReadonlyArray<string>>
  /** Add a function here to hear that `readers` may now give another answer. */
  readonly onReaders?: Set<() => void>
}

/** What `RebalanceService` provides. */
export interface Rebalancer {
  /** The queues that this member owns, and each change to them. While the members cannot be listed, nothing changes. */
  readonly assignments: (share: Share) => Stream.Stream<ReadonlyArray<MessageQueue>>
}

const interval = 20_000

/**
 * A member that replaces a silent connection can stay listed twice for two minutes, on some brokers and not on others.
 * Members that see it twice leave a share for each entry, and members that ask another broker do not. So that no queue
 * goes unread, we take every share that is ours on either reading.
 */
const allocate = (
  allocation: Allocation,
  queues: ReadonlyArray<MessageQueue>,
  ids: ReadonlyArray<string>,
  own: string,
): ReadonlyArray<MessageQueue> => {
  const share = allocation(queues, ids, own)
  const members = [...new Set(ids)]
  if (members.length === ids.length) return share
  // Our entries in the same order, but told apart.
  const first = ids.indexOf(own)
  const distinct = ids.map((id, index) => (id === own ? own + " ".repeat(index - first) : id))
  const stale = distinct.filter((id, index) => id !== ids[index]).flatMap((id) => allocation(queues, distinct, id))
  const chosen = new Set([...share, ...stale, ...allocation(queues, members, own)].map(queueKey))
  return queues.filter((queue) => chosen.has(queueKey(queue)))
}

/** One `assignments` stream, as the causes of a rebalance see it. */
interface Follower {
  readonly group: string
  readonly wakeup: Wakeup
  /** Null until a NameServer has answered. */
  route: Route | undefined | null
}

const make = Effect.gen(function* () {
  const { clientId } = yield* ClientConfig
  const supervisor = yield* Supervisor.make("RebalanceService")
  const heartbeat = yield* Heartbeat
  const { unwrap } = yield* Namespace
  const remoting = yield* RemotingClient
  const routes = yield* RouteCache
  const call = yield* makeCall
  const followers = new Set<Follower>()

  const wake = (isConcerned: (follower: Follower) => boolean): void => {
    for (const follower of followers) if (isConcerned(follower)) follower.wakeup.ring()
  }
  // It gives no answer, so that the others who listen for this notice get it too.
  yield* remoting.serve(MembersChanged.code, ({ extFields }) =>
    Effect.as(
      Effect.sync(() => wake(({ group }) => group === extFields.consumerGroup)),
      undefined,
    ),
  )
  // Notices that were sent while the connection was down are gone.
  yield* supervisor.watch(
    "the watch of the connections",
    () => remoting.connections,
    ({ _tag, address }) => {
      if (_tag === "Closed") wake(({ route }) => !!route && addressesOf(route).includes(address))
    },
  )
  yield* supervisor.fork(
    "the timer",
    Effect.forever(
      Effect.delay(
        Effect.sync(() => wake(() => true)),
        interval,
      ),
    ),
  )

  const membersAt = Effect.fnUntraced(function* (
    address: string,
    brokerName: string,
    consumerGroup: string,
    again: boolean,
  ): Effect.fn.Return<ReadonlyArray<string>, CallError> {
    yield* heartbeat.ensure(address, { again })
    const { body } = yield* call(address, GetMembers, { consumerGroup, brokerName })
    if (body.consumerIdList.includes(clientId)) return body.consumerIdList
    return yield* new BrokerError({ address, code: ResponseCode.SystemError, remark: "it does not list this member" })
  })

  const follow = Effect.fnUntraced(function* ({
    allocation,
    group,
    onReaders,
    readers = Effect.succeed,
    topic,
  }: Share) {
    const follower: Follower = { group, wakeup: new Wakeup(supervisor.background), route: null }
    const subject = `group ${unwrap(group)} on ${unwrap(topic)}`
    const failing = supervisor.problems.flag("ConsumeFailing", subject)
    let trusted: string | undefined
    let twin: string | undefined
    let last: ReadonlyArray<MessageQueue> | undefined
    let failures = 0

    followers.add(follower)
    onReaders?.add(follower.wakeup.ring)
    yield* Effect.addFinalizer(() =>
      Effect.sync(() => {
        followers.delete(follower)
        onReaders?.delete(follower.wakeup.ring)
        failing.drop()
      }),
    )
    yield* routes.watch(topic, (route) => {
      follower.route = route
      follower.wakeup.ring()
    })

    // Staying with the broker that last answered avoids one that has just restarted and knows only some members.
    const members = ({ brokers }: Route): Effect.Effect<ReadonlyArray<string>, CallError> =>
      Effect.firstSuccessOf(
        [...brokers.values()]
          .flatMap(({ addresses, name }) => [...addresses].map(([id, address]) => ({ address, id, name })))
          .toSorted((a, b) => a.id - b.id || Number(b.address === trusted) - Number(a.address === trusted))
          .map(({ address, name }) =>
            Effect.tap(membersAt(address, name, group, failures > 0), () => Effect.sync(() => (trusted = address))),
          ),
      )

    const warnOfTwins = (ids: ReadonlyArray<string>): Effect.Effect<void> => {
      const known = twin
      twin = ids.find((id, index, sorted) => id !== clientId && id === sorted[index + 1])
      if (twin === undefined || twin === known) return Effect.void
      return Effect.logWarning(
        `The client id ${quote(twin)} is listed twice in ${subject}. If two processes have it, some queues are read by nobody: give each an instance name of its own.`,
      )
    }

    const rebalance = Effect.fnUntraced(function* (route: Route | undefined) {
      if (route === undefined || route.readQueues.length === 0) return []
      const listed = (yield* members(route)).toSorted()
      yield* warnOfTwins(listed)
      const ids = yield* readers(listed, trusted ?? "")
      if (!ids.includes(clientId)) return []
      return yield* Effect.try({
        try: () => allocate(allocation, route.readQueues, ids, clientId),
        catch: (cause) => {
          if (failures === 0) supervisor.report("an allocation", Cause.die(cause))
          return new InvalidConfigError({ field: "allocation", reason: `it threw: ${describe(cause)}`, cause })
        },
      })
    })

    const nextChange = Effect.gen(function* () {
      while (true) {
        // Closing a connection wakes this loop, so after a failure use a sleep that a wake-up cannot shorten.
        yield* failures > 0 ? Effect.sleep(pauseAfter(failures)) : follower.wakeup.wait()
        if (follower.route === null) continue
        const result = yield* Effect.result(rebalance(follower.route))
        if (Result.isSuccess(result)) {
          failures = 0
          failing.lower()
          if (!isDeepStrictEqual(last, result.success)) return (last = result.success)
        } else if (++failures >= failuresToReport) {
          const advice =
            result.failure._tag === "InvalidConfigError" ? "" : "Check that the group exists or may be created. "
          failing.raise(`Cannot share out the queues of ${subject}. ${advice}${result.failure.message}`)
        }
      }
    })
    return { nextChange }
  })

  return RebalanceService.of({
    assignments: (share) =>
      Stream.unwrap(Effect.map(follow(share), ({ nextChange }) => Stream.fromEffectRepeat(nextChange))),
  })
})

/** Which queues this member owns: worked out on the broker's notice, on a route change, and every 20 seconds. */
export class RebalanceService extends Context.Service<RebalanceService, Rebalancer>()(
  "effect-rocketmq/RebalanceService",
) {
  /** Shares queues out as the Java client does. */
  static readonly layer: Layer.Layer<
    RebalanceService,
    never,
    ClientConfig | Health | Heartbeat | Namespace | RemotingClient | RouteCache
  > = oncePer([ClientConfig], Layer.effect(RebalanceService, make))
}
