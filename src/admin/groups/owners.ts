/** Brokers do not know which member reads a queue, so the members are asked. */
import * as Effect from "effect/Effect"
import { type MessageQueue, queueKey } from "../../model/Message.ts"
import { AskMemberQueues } from "../../protocol/requests/adminGroups.ts"
import { makeCall } from "../../remoting/call.ts"
import type { Server } from "../servers.ts"
import * as GroupLookup from "./groupLookup.ts"

/** What a group's members say that they hold. */
export interface Owners {
  /** For a queue under its wire name. Undefined unless exactly one member holds it. */
  readonly of: (queue: MessageQueue) => string | undefined
  /** The client ids of the members that did not say. */
  readonly silent: ReadonlyArray<string>
}

const concurrency = 16

/** Returns a function that asks every member of a group, through any master that it is connected to. */
export const make = Effect.gen(function* () {
  const call = yield* makeCall
  const lookup = yield* GroupLookup.make

  return Effect.fnUntraced(function* (consumerGroup: string, masters: ReadonlyArray<Server>): Effect.fn.Return<Owners> {
    const through = new Map<string, string>()
    yield* Effect.forEach(
      masters.flatMap(({ address }) => address ?? []),
      (address) =>
        lookup.connectionsAt(address, consumerGroup).pipe(
          Effect.map((seen) => seen?.connectionSet.forEach(({ clientId }) => through.set(clientId, address))),
          // The measure of the lag reports a broker that fails.
          Effect.ignore,
        ),
      { concurrency },
    )
    const owners = new Map<string, string | undefined>()
    const silent: Array<string> = []
    yield* Effect.forEach(
      through,
      ([clientId, address]) =>
        Effect.match(call(address, AskMemberQueues, { consumerGroup, clientId, jstackEnable: false }), {
          onFailure: () => void silent.push(clientId),
          onSuccess: ({ body }) => {
            for (const [queue, { droped }] of body.mqTable) {
              const key = queueKey(queue)
              if (!droped) owners.set(key, owners.has(key) ? undefined : clientId)
            }
          },
        }),
      { concurrency },
    )
    return { of: (queue) => owners.get(queueKey(queue)), silent: silent.toSorted() }
  })
})
