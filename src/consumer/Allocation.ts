/** How the members of a group share a topic's queues. Every member of a group, in any language, must use the same one. */
import { createHash } from "node:crypto"
import { compareQueues, type MessageQueue, queueKey } from "../model/Message.ts"
import { retryPrefix } from "../protocol/names.ts"

/**
 * Gives one member's share of one topic's queues. It is also asked about the group's retry topic. `wireName` puts the
 * namespace on a topic, for a rule that must agree with other clients on the whole name.
 */
export type Allocation = (
  queues: ReadonlyArray<MessageQueue>,
  clientIds: ReadonlyArray<string>,
  clientId: string,
  wireName?: (topic: string) => string,
) => ReadonlyArray<MessageQueue>

// A broker lists a member twice while its old connection is half open. Taking both seats leaves no queue unread.
const bySeat =
  (seatOf: (position: number, queues: number, seats: number) => number): Allocation =>
  (queues, clientIds, clientId) => {
    const seats = clientIds.toSorted()
    return queues
      .toSorted(compareQueues)
      .filter((_, position) => seats[seatOf(position, queues.length, seats.length)] === clientId)
  }

/** Consecutive runs of nearly equal length. The default, here and in Java and Go. */
export const averagely: Allocation = bySeat((position, queues, seats) => {
  const short = Math.floor(queues / seats)
  const longRuns = queues % seats
  return position < longRuns * (short + 1)
    ? Math.floor(position / (short + 1))
    : Math.floor((position - longRuns) / short)
})

/** Deals the queues out one by one, which spreads each member over the brokers. */
export const byCircle: Allocation = bySeat((position, _, seats) => position % seats)

const ringHash = (key: string): number => createHash("md5").update(key).digest().readUInt32BE(0)

/** `consistentHash` with another number of points on the ring for each member. */
export const consistentHashWith =
  ({ virtualNodes }: { readonly virtualNodes: number }): Allocation =>
  (queues, clientIds, clientId, wireName = (topic) => topic) => {
    const owners = new Map<number, string>()
    const placed = new Map<string, number>()
    for (const id of clientIds.toSorted()) {
      const first = placed.get(id) ?? 0
      for (let node = first; node < first + virtualNodes; node++) owners.set(ringHash(`${id}-${node}`), id)
      placed.set(id, first + virtualNodes)
    }
    const ring = [...owners].toSorted(([a], [b]) => a - b)
    return queues.toSorted(compareQueues).filter(({ brokerName, queueId, topic }) => {
      const hash = ringHash(`MessageQueue [topic=${wireName(topic)}, brokerName=${brokerName}, queueId=${queueId}]`)
      return (ring.find(([point]) => point >= hash) ?? ring[0])?.[1] === clientId
    })
  }

/** Moves few queues when a member comes or goes, at the price of uneven shares. The Go client's ring differs. */
export const consistentHash: Allocation = consistentHashWith({ virtualNodes: 10 })

/** These queues, whoever else is in the group. Unless it lists the retry topic, that is shared averagely. */
export const fixed = (chosen: ReadonlyArray<MessageQueue>): Allocation => {
  const keys = new Set(chosen.map(queueKey))
  const listsRetries = chosen.some(({ topic }) => topic.startsWith(retryPrefix))
  return (queues, clientIds, clientId) =>
    !listsRetries && queues[0]?.topic.startsWith(retryPrefix)
      ? averagely(queues, clientIds, clientId)
      : queues.filter((queue) => keys.has(queueKey(queue))).toSorted(compareQueues)
}

const equalRunsThenRest = bySeat((position, queues, seats) => {
  const run = Math.floor(queues / seats)
  return position < run * seats ? Math.floor(position / run) : position - run * seats
})

/** Shares only the queues of brokers named `room@name`, for these rooms. */
export const machineRoom =
  (rooms: ReadonlyArray<string>): Allocation =>
  (queues, clientIds, clientId) => {
    const inRooms = queues.filter(({ brokerName }) => rooms.includes(/^([^@]*)@[^@]+$/.exec(brokerName)?.[1] ?? "@"))
    return equalRunsThenRest(inRooms, clientIds, clientId)
  }

/** Where brokers and members run. */
export interface Rooms {
  readonly ofQueue: (queue: MessageQueue) => string
  readonly ofClient: (clientId: string) => string
}

/** A room's queues go to the members in that room, or to all members if it has none. */
export const nearby =
  (rooms: Rooms, within: Allocation = averagely): Allocation =>
  (queues, clientIds, clientId, wireName) =>
    [...new Set(queues.map((queue) => rooms.ofQueue(queue)))]
      .flatMap((room) => {
        const locals = clientIds.filter((id) => rooms.ofClient(id) === room)
        const members = locals.length > 0 ? locals : clientIds
        const inRoom = queues.filter((queue) => rooms.ofQueue(queue) === room)
        return members.includes(clientId) ? within(inRoom, members, clientId, wireName) : []
      })
      .toSorted(compareQueues)
