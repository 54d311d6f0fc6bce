import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import { RouteCache } from "../../cluster/RouteCache.ts"
import type { InvalidConfigError } from "../../model/errors.ts"
import * as Opt from "../../model/options.ts"
import { deadLetterTopic } from "../../protocol/names.ts"
import { GetConsumeStats, ListGroups } from "../../protocol/requests/adminGroups.ts"
import { makeCall } from "../../remoting/call.ts"
import type { AdminError } from "../errors.ts"
import * as Names from "../names.ts"
import { across, addressOf, changeTimeout, masterServer, type Server } from "../servers.ts"
import * as DeadLetters from "./deadLetters.ts"
import * as GroupLookup from "./groupLookup.ts"

/** One line about a group. */
export interface GroupSummary {
  readonly group: string
  /** How many are running. */
  readonly members: number
  /** As `admin.lag` gives it. */
  readonly lag: number
  /** Those that have not been redriven. */
  readonly deadLetters: number
}

/** The part of Admin that lists groups. */
export interface ListGroupsOperation {
  /** The consumer groups of this namespace, by name. `all` adds RocketMQ's own. */
  readonly listGroups: (options?: {
    readonly all?: boolean | undefined
  }) => Effect.Effect<ReadonlyArray<GroupSummary>, InvalidConfigError | AdminError<ReadonlyArray<GroupSummary>>>
}

const Options = Schema.Struct({ all: Opt.optional(Opt.boolean) })

const concurrency = 16

/** Makes `admin.listGroups`. */
export const make = Effect.gen(function* () {
  const routes = yield* RouteCache
  const names = yield* Names.make
  const call = yield* makeCall
  const lookup = yield* GroupLookup.make
  const deadLetters = yield* DeadLetters.make

  const lagByTopic = Effect.fnUntraced(function* (address: string, consumerGroup: string, topic?: string) {
    const { offsetTable } = (yield* call(address, GetConsumeStats, { consumerGroup, topic })).body
    const lags = new Map<string, number>()
    for (const [queue, { brokerOffset, consumerOffset }] of offsetTable) {
      lags.set(queue.topic, (lags.get(queue.topic) ?? 0) + Math.max(brokerOffset - consumerOffset, 0))
    }
    lags.delete(deadLetterTopic(consumerGroup))
    return lags
  })

  /** The groups of one broker, each with its lag in the topics in which it has an offset there. */
  const survey = Effect.fnUntraced(function* (master: Server, all: boolean) {
    const address = yield* addressOf(master)
    const { subscriptionGroupTable } = (yield* call(address, ListGroups, {}, changeTimeout)).body
    const groups = Object.values(subscriptionGroupTable)
      .map(({ groupName }) => groupName)
      .filter((group) => names.isOwn(group) && (all || !Names.isBuiltInGroup(group)))
    const rows = yield* Effect.forEach(
      groups,
      (group) => Effect.map(lagByTopic(address, group), (lags) => [group, lags] as const),
      { concurrency },
    )
    return new Map(rows)
  })

  const listGroups: ListGroupsOperation["listGroups"] = Effect.fn("Admin.listGroups")(function* (given) {
    const { all = false } = yield* Opt.check(Options, given)
    const masters = yield* Effect.forEach(
      (yield* routes.cluster).map(masterServer),
      (master) => Effect.map(Effect.result(survey(master, all)), (known) => ({ ...master, known })),
      { concurrency },
    )
    const topics = new Map<string, ReadonlySet<string>>()
    for (const [group, lags] of masters.flatMap(({ known }) => [...(Result.getOrUndefined(known) ?? [])])) {
      topics.set(group, new Set([...(topics.get(group) ?? []), ...lags.keys()]))
    }

    const measure = Effect.fnUntraced(function* (address: string, group: string, known?: ReadonlyMap<string, number>) {
      let lag = 0
      for (const topic of topics.get(group) ?? []) {
        // A broker on which the group never committed left the topic out.
        lag += known?.get(topic) ?? (yield* lagByTopic(address, group, topic)).get(topic) ?? 0
      }
      const members = (yield* lookup.connectionsAt(address, group))?.connectionSet.map(({ clientId }) => clientId) ?? []
      return { group, lag, members, dead: yield* deadLetters.countAt(address, group) }
    })

    return yield* across(
      "list the groups",
      masters,
      (address, master) =>
        Effect.flatMap(Effect.fromResult(master.known), (known) =>
          Effect.forEach([...topics.keys()].toSorted(), (group) => measure(address, group, known.get(group)), {
            concurrency,
          }),
        ),
      // Every part has the same groups in the same order.
      (parts) =>
        (parts[0] ?? []).map(({ group }, index): GroupSummary => {
          const shares = parts.flatMap((part) => part[index] ?? [])
          return {
            group: names.unwrap(group),
            members: new Set(shares.flatMap((share) => share.members)).size,
            lag: shares.reduce((sum, share) => sum + share.lag, 0),
            deadLetters: shares.reduce((sum, share) => sum + share.dead, 0),
          }
        }),
    )
  })

  return { listGroups } satisfies ListGroupsOperation
})
