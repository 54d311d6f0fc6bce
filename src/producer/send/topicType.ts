/** A proxy lets into a topic only the type of message that the topic has. It tells the type by these properties. */
import { type CallError, TopicNotFoundError, UnsupportedFeatureError } from "../../model/errors.ts"
import { encodeProperty, Property } from "../../protocol/Properties.ts"
import type { PendingMessage } from "./pendingMessage.ts"

/** A proxy's refusal of a message's type. */
export interface Mismatch {
  readonly topicType: string
  readonly sentType: string
}

export const mismatchOf = (error: CallError): Mismatch | undefined => {
  if (error._tag !== "BrokerError") return undefined
  const [, topicType, sentType] = /expected type is (\w+), but actual type is (\w+)/.exec(error.remark) ?? []
  return topicType === undefined || sentType === undefined ? undefined : { topicType, sentType }
}

/** Whether the same ordered message would pass in the form that the topic's type asks for. */
export const isMendable = ({ message }: PendingMessage, { sentType, topicType }: Mismatch): boolean =>
  message.orderKey !== undefined && [sentType, topicType].toSorted().join() === "FIFO,NORMAL"

/**
 * RocketMQ's own order key would make it a FIFO message. Java's ordered sends carry none, and ours keeps it under
 * another name. Its queue, and so its order, is the same.
 */
export const asNormal = (pending: PendingMessage): string =>
  pending.properties.replace(`\x02${Property.OrderKey}\x01`, `\x02${Property.PlainOrderKey}\x01`)

/** For a batch's header, which is all that a proxy reads of it. */
export const asFifo = ({ message: { orderKey } }: PendingMessage): string =>
  orderKey === undefined ? "" : encodeProperty(Property.OrderKey, orderKey)

export const errorFor = (
  { sentType, topicType }: Mismatch,
  address: string,
  topic: string,
  isBeingCreated: boolean,
): TopicNotFoundError | UnsupportedFeatureError => {
  // A proxy creates no topics.
  if (topicType === "UNSPECIFIED" && isBeingCreated) return new TopicNotFoundError({ topic })
  const advice =
    topicType === "UNSPECIFIED"
      ? "It is a proxy, and knows no type for that topic. If the topic is new, try again in 20 seconds."
      : `It is a proxy, which lets only ${topicType} messages into that topic. Use a topic with the attribute message.type=${sentType}.`
  return new UnsupportedFeatureError({ feature: `${sentType} messages in ${topic}`, address, advice })
}
