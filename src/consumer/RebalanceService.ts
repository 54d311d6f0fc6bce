import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Result from "effect/Result"
import * as Stream from "effect/Stream"
import { isDeepStrictEqual } from "node:util"
import { Heartbeat } from "../cluster/Heartbeat.ts"
import { addressesOf, type Route } from "../cluster/Route.ts"
import { RouteCache } from "../cluster/RouteCache.ts"
import * as Wakeup from "../runtime/wakeup.ts"
import { ClientConfig } from "../model/ClientConfig.ts"
import { BrokerError, type CallError, describe } from "../model/errors.ts"
import { Health } from "../model/Health.ts"
import { oncePer } from "../runtime/layers.ts"
import { type MessageQueue, queueKey } from "../model/Message.ts"
import { quote } from "../model/text.ts"
import { Namespace } from "../naming/Namespace.ts"
import { GetMembers, MembersChanged } from "../protocol/requests/membership.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import { makeCall } from "../remoting/call.ts"
import { RemotingClient } from "../remoting/RemotingClient.ts"
import type { Allocation } from "./Allocation.ts"
import { failuresToReport, pauseAfter } from "../runtime/backoff.ts"

/** One topic of one group, by wire names. The group is registered with `Heartbeat` already. */
export interface Share {
  readonly group: string
  readonly topic: string
  readonly allocation: Allocation
}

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

const make = Effect.gen(function* () {
  const { clientId } = yield* ClientConfig
  const health = yield* Health
  const heartbeat = yield* Heartbeat
  const { unwrap } = yield* Namespace
  const remoting = yield* RemotingClient
  const routes = yield* RouteCache
  const call = yield* makeCall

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

  const follow = Effect.fnUntraced(function* ({ allocation, group, topic }: Share) {
    const wakeup = Wakeup.make()
    const ring = Effect.sync(wakeup.ring)
    const subject = `group ${unwrap(group)} on ${unwrap(topic)}`
    let route: Route | undefined | null = null
    let trusted: string | undefined
    let twin: string | undefined
    let failures = 0

    yield* Effect.addFinalizer(() => health.forget("ConsumeFailing", subject))
    yield* remoting.serve(MembersChanged.code, ({ extFields }) =>
      Effect.as(extFields.consumerGroup === group ? ring : Effect.void, undefined),
    )
    yield* Stream.runForEach(routes.changes(topic), (latest) =>
      Effect.sync(() => {
        route = latest
        wakeup.ring()
      }),
    ).pipe(Effect.forkScoped)
    // Notices that were sent while the connection was down are gone.
    yield* Stream.runForEach(remoting.connections, ({ _tag, address }) =>
      _tag === "Closed" && route && addressesOf(route).includes(address) ? ring : Effect.void,
    ).pipe(Effect.forkScoped)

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
      twin = ids.toSorted().find((id, index, sorted) => id !== clientId && id === sorted[index + 1])
      if (twin === undefined || twin === known) return Effect.void
      return Effect.logWarning(
        `The client id ${quote(twin)} is listed twice in ${subject}. If two processes have it, some queues are read by nobody: give each an instance name of its own.`,
      )
    }

    const share = (known: Route | undefined): Effect.Effect<ReadonlyArray<MessageQueue>, string> =>
      known === undefined || known.readQueues.length === 0
        ? Effect.succeed([])
        : members(known).pipe(
            Effect.mapError(({ message }) => `Check that the group exists or may be created. ${message}`),
            Effect.tap(warnOfTwins),
            Effect.map((ids) => allocate(allocation, known.readQueues, ids.toSorted(), clientId)),
            Effect.catchDefect((defect) => Effect.fail(`Its allocation threw: ${describe(defect)}`)),
          )

    const next = Effect.gen(function* () {
      while (true) {
        // A failure may be a closed connection, which rings, so that pause must not be one that can be rung short.
        yield* failures > 0 ? Effect.sleep(pauseAfter(failures)) : wakeup.wait(interval)
        if (route === null) continue
        const result = yield* Effect.result(share(route))
        if (Result.isSuccess(result)) {
          failures = 0
          yield* health.clear("ConsumeFailing", subject)
          return result.success
        }
        if (++failures < failuresToReport) continue
        const message = `Cannot share out the queues of ${subject}. ${result.failure}`
        yield* health.report({ kind: "ConsumeFailing", subject, message })
      }
    })
    return Stream.fromEffectRepeat(next)
  })

  return RebalanceService.of({
    assignments: (share) => Stream.unwrap(follow(share)).pipe(Stream.changesWith((a, b) => isDeepStrictEqual(a, b))),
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
