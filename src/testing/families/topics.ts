import { isSystemName } from "../../protocol/names.ts"
import { CreateTopic } from "../../protocol/requests/topics.ts"
import type { Broker } from "../broker/broker.ts"
import { clusterName } from "../options.ts"
import { type Family, handle, Refusal } from "../server/handler.ts"

/** Why RocketMQ would refuse this topic name, if it would. */
export const topicNameFault = (topic: string): string | undefined => {
  if (topic.trim() === "") return "The specified topic is blank."
  if (!/^[%|\w-]+$/.test(topic))
    return "The specified topic contains illegal characters, allowing only ^[%|a-zA-Z0-9_-]+$"
  return topic.length > 127 ? "The specified topic is longer than topic max length." : undefined
}

/** Applies changes such as `+message.type=FIFO,-other`. */
const alter = (attributes: Readonly<Record<string, string>>, changes: string): Record<string, string> => {
  const altered = new Map(Object.entries(attributes))
  for (const [, sign, name = "", value = ""] of changes.matchAll(/(?:^|,)([+-])([^=,]+)=?([^,]*)/g)) {
    if (sign === "+") altered.set(name, value)
    else altered.delete(name)
  }
  return Object.fromEntries(altered)
}

/** Creating a topic, or changing it. */
export const topics: Family<Broker> = (broker) => [
  handle(
    CreateTopic,
    ({ attributes = "", order, perm, readQueueNums, topic, topicFilterType, topicSysFlag = 0, writeQueueNums }) => {
      const isSystem = isSystemName(topic) || topic === clusterName || topic === broker.brokerName
      const fault = isSystem ? `The topic[${topic}] is conflict with system topic.` : topicNameFault(topic)
      if (fault !== undefined) throw new Refusal(broker.invalidParameter, fault)
      broker.setTopic(topic, {
        readQueueNums,
        writeQueueNums,
        perm,
        topicSysFlag,
        topicFilterType,
        order,
        attributes: broker.is5 ? alter(broker.topics.get(topic)?.attributes ?? {}, attributes) : {},
      })
      return CreateTopic.encodeReply({})
    },
  ),
]
