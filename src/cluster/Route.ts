import * as Order from "effect/Order"
import { compareQueues, type MessageQueue } from "../model/Message.ts"
import { type BrokerData, maxQueues, Perm, type RouteData } from "../protocol/requests/nameServer.ts"

/** A master and its slaves, under one name. */
export interface Broker {
  readonly name: string
  readonly cluster: string
  /** Undefined while only slaves are up. */
  readonly master: string | undefined
  /** By broker id; 0 is the master. */
  readonly addresses: ReadonlyMap<number, string>
}

/** Where a topic's queues are. The lists are in the Java client's order. */
export interface Route {
  readonly topic: string
  readonly brokers: ReadonlyMap<string, Broker>
  readonly readQueues: ReadonlyArray<MessageQueue>
  /** Those that take sends now. */
  readonly writeQueues: ReadonlyArray<MessageQueue>
  /** The list that order keys must hash over, where the cluster fixes one with `orderTopicConf`. */
  readonly fixedQueues: ReadonlyArray<MessageQueue> | undefined
  /** The brokers that have queues of it, and no permission to read them. */
  readonly closedToReads?: ReadonlyArray<string>
  /** Likewise for writes. */
  readonly closedToWrites?: ReadonlyArray<string>
  /** Whether it is one of RocketMQ 5's static topics, whose queues can move between brokers. */
  readonly isStatic?: boolean
}

export const toBroker = (data: BrokerData, mapAddress: (advertised: string) => string): Broker => {
  const addresses = new Map(Object.entries(data.brokerAddrs).map(([id, address]) => [Number(id), mapAddress(address)]))
  return { name: data.brokerName, cluster: data.cluster, master: addresses.get(0), addresses }
}

const queuesOn = (topic: string, brokerName: string, count: number): Array<MessageQueue> =>
  Array.from({ length: count }, (_, queueId) => ({ topic, brokerName, queueId }))

const parseOrderConf = (topic: string, conf: string): Array<MessageQueue> => {
  let room = maxQueues
  return conf.split(";", 1000).flatMap((entry) => {
    const [, name, digits] = /^([^:\s]+)\s*:\s*(\d{1,5})$/.exec(entry.trim()) ?? []
    if (name === undefined) return []
    const count = Math.min(Number(digits), room)
    room -= count
    return queuesOn(topic, name, count)
  })
}

export const toRoute = (topic: string, data: RouteData, mapAddress: (advertised: string) => string): Route => {
  const brokers = new Map(
    data.brokerDatas
      .toSorted((a, b) => Order.String(a.brokerName, b.brokerName))
      .map((broker) => [broker.brokerName, toBroker(broker, mapAddress)]),
  )
  const readQueues = data.queueDatas
    .filter(({ perm }) => perm & Perm.Read)
    .flatMap(({ brokerName, readQueueNums }) => queuesOn(topic, brokerName, readQueueNums))
  const writeQueues = data.queueDatas
    .filter(({ brokerName, perm }) => perm & Perm.Write && brokers.get(brokerName)?.master !== undefined)
    // A broker stores a message past its read queues, but no consumer would ever get it.
    .flatMap(({ brokerName, readQueueNums, writeQueueNums }) =>
      queuesOn(topic, brokerName, Math.min(writeQueueNums, readQueueNums)),
    )
  const without = (right: number): Array<string> =>
    data.queueDatas
      .flatMap(({ brokerName, perm, readQueueNums }) => (perm & right || readQueueNums === 0 ? [] : [brokerName]))
      .toSorted()
  const fixedQueues = parseOrderConf(topic, data.orderTopicConf ?? "")
  return {
    topic,
    brokers,
    readQueues: readQueues.toSorted(compareQueues),
    writeQueues: writeQueues.toSorted(compareQueues),
    fixedQueues: fixedQueues.length === 0 ? undefined : fixedQueues,
    closedToReads: without(Perm.Read),
    closedToWrites: without(Perm.Write),
    isStatic: Object.keys(data.topicQueueMappingByBroker ?? {}).length > 0,
  }
}

/** Every master and slave of a route. */
export const addressesOf = (route: Route): Array<string> =>
  [...route.brokers.values()].flatMap((broker) => [...broker.addresses.values()])

export const mastersOf = (route: Route): Array<string> =>
  [...route.brokers.values()].flatMap(({ master }) => master ?? [])
