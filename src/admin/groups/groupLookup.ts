import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import type { NameServerError } from "../../cluster/nameServers.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import type { CallError } from "../../model/errors.ts"
import { GetConsumeStats, type GroupConfig, ListGroups } from "../../protocol/requests/adminGroups.ts"
import { GetConsumerConnections } from "../../protocol/requests/membership.ts"
import { GetTopicGroups } from "../../protocol/requests/topics.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { makeCall, orNone } from "../../remoting/call.ts"
import { GroupNotFoundError } from "../errors.ts"
import { addressOf, masterServer, type Server } from "../servers.ts"

/** What the masters know of a group. */
export interface FoundGroup {
  readonly masters: ReadonlyArray<Server>
  /** The topics in which it has an offset. */
  readonly topics: ReadonlySet<string>
  /** The error of each master that did not say, by name. */
  readonly failures: ReadonlyMap<string, CallError>
}

export const make = Effect.gen(function* () {
  const routes = yield* RouteCache
  const call = yield* makeCall

  const configAt = (address: string, group: string): Effect.Effect<GroupConfig | undefined, CallError> =>
    Effect.map(call(address, ListGroups, {}), ({ body }) =>
      Object.values(body.subscriptionGroupTable).find(({ groupName }) => groupName === group),
    )

  /** Undefined when the group has no member there. */
  const connectionsAt = (address: string, consumerGroup: string) =>
    call(address, GetConsumerConnections, { consumerGroup }).pipe(
      Effect.map(({ body }) => body),
      orNone(ResponseCode.ConsumerNotOnline),
    )

  /** The groups that subscribe to a topic, or have an offset in it. */
  const readersAt = Effect.fnUntraced(function* (address: string, topic: string) {
    const { groupList } = (yield* call(address, GetTopicGroups, { topic })).body
    // RocketMQ 5.3.3 also lists the topic itself.
    const isMadeUp = groupList.includes(topic) && (yield* configAt(address, topic)) === undefined
    return groupList.filter((group) => !isMadeUp || group !== topic)
  })

  /** Brokers answer for a mistyped group as for an idle one. It is missing only if every master says so. */
  const find = Effect.fnUntraced(function* (
    group: string,
  ): Effect.fn.Return<FoundGroup, GroupNotFoundError | NameServerError> {
    const masters = (yield* routes.cluster).map(masterServer)
    const topics = new Set<string>()
    // Up to RocketMQ 4.8, a deleted group still shows offsets of 0.
    let hasProgress = false
    const failures = new Map<string, CallError>()
    const askAll = <A>(ask: (address: string, name: string) => Effect.Effect<A, CallError>) =>
      Effect.forEach(
        masters,
        (master) => Effect.result(Effect.flatMap(addressOf(master), (address) => ask(address, master.name))),
        { concurrency: 16 },
      )
    const stats = yield* askAll((address, name) =>
      call(address, GetConsumeStats, { consumerGroup: group }).pipe(
        Effect.map(({ body }) =>
          body.offsetTable.forEach(({ consumerOffset }, { topic }) => {
            topics.add(topic)
            hasProgress ||= consumerOffset > 0
          }),
        ),
        Effect.tapError((error) => Effect.sync(() => failures.set(name, error))),
      ),
    )
    // The list of groups can be long, so it is the last resort.
    if (!hasProgress && stats.every(Result.isSuccess)) {
      const configs = yield* askAll((address) => configAt(address, group))
      if (configs.every((config) => Result.isSuccess(config) && config.success === undefined)) {
        return yield* new GroupNotFoundError({ group })
      }
    }
    return { masters, topics, failures }
  })

  return { configAt, connectionsAt, readersAt, find }
})
