import type { MessageQueue } from "../../model/Message.ts"
import type { Input } from "../../protocol/Request.ts"
import {
  CreateGroup,
  DeleteGroup,
  GetConsumeStats,
  ListGroups,
  ResetGroup,
} from "../../protocol/requests/adminGroups.ts"
import { ResetConsumerOffsets } from "../../protocol/requests/callbacks.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { Broker } from "../broker/broker.ts"
import { defaultGroupConfig } from "../broker/group.ts"
import { type Family, handle, Refusal } from "../server/handler.ts"
import { offsetAt } from "./offsets.ts"

type Reset = Input<typeof ResetGroup>

export const queuesOf = ({ brokerName }: Broker, topic: string, count: number): Array<MessageQueue> =>
  Array.from({ length: count }, (_, queueId) => ({ topic, brokerName, queueId }))

const byTime = (broker: Broker, { queueId, topic }: MessageQueue, timestamp: number): number =>
  timestamp < 0 ? broker.store.queue(topic, queueId).end : offsetAt(broker, topic, queueId, timestamp)

/** 5.x moves the offsets itself, and a member learns of it from its next pull. */
const resetInBroker = (broker: Broker, reset: Reset): Map<MessageQueue, number> => {
  const { offset = -1, queueId = -1, timestamp, topic } = reset
  const all = queuesOf(broker, topic, broker.requireTopic(topic).readQueueNums)
  const group = broker.groups.get(reset.group)
  if (group?.config === undefined) throw new Refusal(ResponseCode.GroupNotExist, `Group ${reset.group} does not exist`)
  const moved = new Map<MessageQueue, number>()
  for (const queue of queueId < 0 ? all : [{ topic, brokerName: broker.brokerName, queueId }]) {
    const target = queueId >= 0 && offset >= 0 ? offset : byTime(broker, queue, timestamp)
    group.resets.set(topic, queue.queueId, target)
    group.offsets.set(topic, queue.queueId, target)
    moved.set(queue, target)
  }
  return moved
}

/** 4.x only tells the members. */
const resetInMembers = (broker: Broker, { group, isForce, timestamp, topic }: Reset): Map<MessageQueue, number> => {
  const offsetTable = new Map<MessageQueue, number>()
  for (const queue of queuesOf(broker, topic, broker.requireTopic(topic).writeQueueNums)) {
    const committed = broker.groups.get(group)?.offsets.get(topic, queue.queueId)
    if (committed === undefined) throw new Refusal(ResponseCode.SystemError, `The consumer group <${group}> not exist`)
    offsetTable.set(queue, Math.min(byTime(broker, queue, timestamp), isForce ? Infinity : committed))
  }
  const sessions = broker.members.consumers.get(group)?.members.keys()
  if (sessions === undefined) throw new Refusal(ResponseCode.ConsumerNotOnline, "Consumer not online")
  for (const session of sessions) {
    session.push(ResetConsumerOffsets.encode({ topic, group, timestamp, isForce: false, body: { offsetTable } }))
  }
  return offsetTable
}

const anyText = /^/
const trueOrFalse = /^(true|false)$/i
const knownAttributes: ReadonlyMap<string, RegExp> = new Map([
  ["priority.factor", /^(\d\d?|100)$/],
  ["lite.bind.topic", anyText],
  ["lite.sub.model", /^(Shared|Exclusive)$/],
  ["lite.sub.reset.offset.exclusive", trueOrFalse],
  ["lite.sub.reset.offset.unsubscribe", trueOrFalse],
  ["lite.sub.client.quota", /^(-1|\d+)$/],
  ["lite.sub.client.max.event.cnt", /^[1-9]\d+$/],
  ["lite.sub.wildcard", anyText],
])

/** Applies changes such as `{ "+lite.bind.topic": "chats" }`. */
const alter = (
  attributes: Readonly<Record<string, string>> = {},
  changes: Readonly<Record<string, string>> = {},
): Record<string, string> => {
  const altered = new Map(Object.entries(attributes))
  for (const [key, value] of Object.entries(changes)) {
    const name = key.slice(1)
    const valid = knownAttributes.get(name)
    if (valid === undefined) throw new Refusal(ResponseCode.SystemError, `unsupported key: ${name}`)
    if (key.startsWith("+") && valid.test(value)) altered.set(name, value)
    else if (!(key.startsWith("-") && altered.delete(name))) {
      throw new Refusal(ResponseCode.SystemError, `wrong key or value: ${key}=${value}`)
    }
  }
  return Object.fromEntries(altered)
}

/** Creating, listing, measuring, resetting and deleting consumer groups. */
export const groupAdmin: Family<Broker> = (broker) => [
  handle(CreateGroup, ({ body }) => {
    const attributes = broker.is5 && alter(broker.groups.get(body.groupName)?.config?.attributes, body.attributes)
    broker.group(body.groupName).config = {
      ...defaultGroupConfig,
      ...(attributes && { attributes }),
      consumeEnable: body.consumeEnable ?? defaultGroupConfig.consumeEnable,
      retryMaxTimes: body.retryMaxTimes ?? defaultGroupConfig.retryMaxTimes,
      retryQueueNums: body.retryQueueNums ?? defaultGroupConfig.retryQueueNums,
    }
    return CreateGroup.encodeReply({})
  }),

  handle(ListGroups, () => {
    const rows = [...broker.groups].flatMap(([groupName, { config }]) =>
      config === undefined
        ? []
        : [[groupName, { ...(broker.is5 && { attributes: {} }), ...config, groupName }] as const],
    )
    return ListGroups.encodeReply({ body: { subscriptionGroupTable: Object.fromEntries(rows) } })
  }),

  handle(DeleteGroup, ({ cleanOffset, groupName, removeOffset }) => {
    if (broker.is5 ? cleanOffset : removeOffset) broker.groups.delete(groupName)
    else broker.group(groupName).config = undefined
    return DeleteGroup.encodeReply({})
  }),

  handle(GetConsumeStats, ({ consumerGroup, topic: only }) => {
    const offsets = broker.groups.get(consumerGroup)?.offsets
    const live = broker.is5 ? undefined : broker.members.consumers.get(consumerGroup)
    const rows = (only === undefined ? [...(offsets?.byTopic.keys() ?? [])] : [only])
      .filter((topic) => live?.subscriptions.has(topic) ?? true)
      .flatMap((topic) => queuesOf(broker, topic, broker.topics.get(topic)?.readQueueNums ?? 0))
      .map((queue) => {
        const stored = broker.store.queue(queue.topic, queue.queueId)
        const consumerOffset = Math.max(offsets?.get(queue.topic, queue.queueId) ?? 0, 0)
        const lastTimestamp = stored.at(consumerOffset - 1)?.storeTimestamp ?? 0
        return [queue, { brokerOffset: stored.end, consumerOffset, lastTimestamp }] as const
      })
    return GetConsumeStats.encodeReply({ body: { offsetTable: new Map(rows) } })
  }),

  handle(ResetGroup, (reset) =>
    ResetGroup.encodeReply({ body: { offsetTable: (broker.is5 ? resetInBroker : resetInMembers)(broker, reset) } }),
  ),
]
