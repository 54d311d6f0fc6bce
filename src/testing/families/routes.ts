import type { Command } from "../../model/Command.ts"
import { asBuffer } from "../../protocol/Bytes.ts"
import { type BrokerData, GetClusterInfo, GetRoute } from "../../protocol/requests/nameServer.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { clusterName } from "../options.ts"
import { type Family, handle, Refusal } from "../server/handler.ts"
import type { NameServer } from "../server/nameServer.ts"
import type { Session } from "../server/session.ts"

// From this client version, a 5.x NameServer writes routes as standard JSON.
const standardJsonVersion = 401

const withBareKeys = (reply: Command): Command => ({
  ...reply,
  body: Buffer.from(
    asBuffer(reply.body)
      .toString()
      .replace(/"(\d+)":"/g, '$1:"'),
  ),
})

/** Which brokers there are, and which of them have a topic. */
export const routes: Family<NameServer> = (nameServer) => {
  const brokerTable = (session: Session): Record<string, BrokerData> => {
    const table: Record<string, BrokerData> = {}
    for (const broker of nameServer.brokers()) {
      const { brokerId, brokerName } = broker
      const brokerAddrs = { ...table[brokerName]?.brokerAddrs, [brokerId]: broker.addressFor(session) }
      table[brokerName] = { brokerAddrs, brokerName, cluster: clusterName }
    }
    return table
  }

  return [
    handle(GetRoute, ({ topic }, { frame, session }) => {
      const brokers = Object.values(brokerTable(session))
      const holders = nameServer.topics.get(topic)
      if (holders === undefined) {
        throw new Refusal(ResponseCode.TopicNotExist, `No topic route info in name server for the topic: ${topic}`)
      }
      const queueDatas = [...holders].map(([brokerName, { perm, readQueueNums, topicSysFlag, writeQueueNums }]) => ({
        brokerName,
        perm,
        readQueueNums,
        topicSysFlag,
        writeQueueNums,
      }))
      const brokerDatas = brokers.filter(({ brokerName }) => holders.has(brokerName))
      const reply = GetRoute.encodeReply({ body: { brokerDatas, filterServerTable: {}, queueDatas } })
      return nameServer.world.settings.is5 && frame.version >= standardJsonVersion ? reply : withBareKeys(reply)
    }),

    handle(GetClusterInfo, (_, { session }) => {
      const brokerAddrTable = brokerTable(session)
      const names = Object.keys(brokerAddrTable)
      const clusterAddrTable = names.length === 0 ? {} : { [clusterName]: names }
      return withBareKeys(GetClusterInfo.encodeReply({ body: { brokerAddrTable, clusterAddrTable } }))
    }),
  ]
}
