import * as Schema from "effect/Schema"
import * as Body from "../Body.ts"
import { string } from "../Field.ts"
import * as Request from "../Request.ts"

/** The bits of a topic's permission. Only clients honour the write bit. */
export const Perm = { Inherit: 1, Write: 2, Read: 4 } as const

/** One broker's master and slaves. */
export const BrokerData = Schema.Struct({
  /** By broker id; 0 is the master. */
  brokerAddrs: Schema.Record(Schema.String, Schema.String),
  brokerName: Schema.String,
  cluster: Schema.String,
})
export type BrokerData = typeof BrokerData.Type

/** The most queues of one topic, over all brokers. A route names only their number, and each costs memory here. */
export const maxQueues = 65_536
// Each gets a connection and heartbeats.
const maxAddresses = 4096

const sum = (counts: ReadonlyArray<number>): number => counts.reduce((total, count) => total + count, 0)

const QueueCount = Schema.Int.check(Schema.isGreaterThanOrEqualTo(0))

/** A topic's brokers, and its queues on each. */
export const RouteData = Schema.Struct({
  brokerDatas: Schema.Array(BrokerData),
  filterServerTable: Schema.optional(Schema.Unknown),
  /** `broker-a:4;broker-b:4`: fixes the queues that producers use, whichever brokers are up. */
  orderTopicConf: Schema.optional(Schema.String),
  queueDatas: Schema.Array(
    Schema.Struct({
      brokerName: Schema.String,
      perm: Schema.Int,
      readQueueNums: QueueCount,
      topicSysFlag: Schema.optional(Schema.Int),
      writeQueueNums: QueueCount,
    }),
  ),
  /** By broker name. Only a static topic has it. */
  topicQueueMappingByBroker: Schema.optional(Schema.Record(Schema.String, Schema.Unknown)),
}).check(
  Schema.makeFilter(({ brokerDatas, queueDatas }) => {
    if (sum(queueDatas.map((data) => data.readQueueNums)) > maxQueues) return `a route has over ${maxQueues} queues`
    const addresses = sum(brokerDatas.map((data) => Object.keys(data.brokerAddrs).length))
    return addresses > maxAddresses ? `a route has over ${maxAddresses} brokers` : undefined
  }),
)
export type RouteData = typeof RouteData.Type

/** Asks a NameServer where a topic is. */
export const GetRoute = Request.make("GetRoute", 105, { header: { topic: string } }, { body: Body.json(RouteData) })

/** Asks a NameServer for all of its brokers. */
export const GetClusterInfo = Request.make(
  "GetClusterInfo",
  106,
  {},
  {
    body: Body.json(
      Schema.Struct({
        brokerAddrTable: Schema.Record(Schema.String, BrokerData),
        clusterAddrTable: Schema.Record(Schema.String, Schema.Array(Schema.String)),
      }),
    ),
  },
)
