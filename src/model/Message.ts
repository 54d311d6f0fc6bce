import type * as DateTime from "effect/DateTime"
import * as Order from "effect/Order"

/** One queue of a topic on one broker: the unit of order and of assignment. */
export interface MessageQueue {
  readonly topic: string
  readonly brokerName: string
  readonly queueId: number
}

/** A message to send. */
export interface Message {
  readonly topic: string
  /** From 1 byte to the client's `maxMessageSize`. A string is sent as UTF-8. */
  readonly body: string | Uint8Array
  /** What subscriptions filter on. */
  readonly tag?: string | undefined
  /** Words that the broker indexes, to find the message later. They cannot contain spaces. */
  readonly keys?: ReadonlyArray<string> | undefined
  readonly properties?: Readonly<Record<string, string>> | undefined
  /** Messages that share it go to one queue, in call order. */
  readonly orderKey?: string | undefined
  /** The exact queue. Messages that share it are stored in call order. */
  readonly queue?: MessageQueue | undefined
  /** An ordered channel inside the topic, made by its first message. Needs RocketMQ 5.5. */
  readonly liteTopic?: string | undefined
  /** From 0. A POP group gets the highest first; each of the topic's queues is one level. Needs RocketMQ 5.5. */
  readonly priority?: number | undefined
  /** 1 to 18: by default 1s 5s 10s 30s, 1m to 10m by the minute, 20m 30m 1h 2h. */
  readonly delayLevel?: number | undefined
  /** When consumers may see it, to the second. Needs RocketMQ 5. */
  readonly deliverAt?: DateTime.DateTime | Date | undefined
  /** A 32-bit integer that RocketMQ carries and never reads. */
  readonly flag?: number | undefined
}

/** Where a broker stored a message. */
export interface SendResult {
  /** Made by the producer, and the same on every copy and retry. */
  readonly messageId: string
  /** Made by the broker: its address and the position in its log. */
  readonly offsetMessageId: string
  readonly queue: MessageQueue
  /** For a delayed or transactional message, a position in the broker's holding queue. */
  readonly queueOffset: number
  /** For a `deliverAt` message: what `producer.recall` needs to take it back. */
  readonly recallHandle?: string
}

/** A message read from a broker. */
export interface ReceivedMessage {
  readonly topic: string
  readonly body: Uint8Array
  /** The body as UTF-8, decoded when first read. */
  readonly text: string
  readonly tag: string | undefined
  readonly keys: ReadonlyArray<string>
  readonly orderKey: string | undefined
  readonly liteTopic?: string | undefined
  readonly priority?: number | undefined
  /** The sender's own properties. */
  readonly properties: Readonly<Record<string, string>>
  /** The properties that RocketMQ sets and reads, under their wire names. */
  readonly systemProperties: Readonly<Record<string, string>>
  readonly flag: number
  readonly messageId: string
  readonly offsetMessageId: string
  /** The queue that it was read from: for a retry, one of the group's retry topic. */
  readonly queue: MessageQueue
  readonly queueOffset: number
  readonly bornAt: DateTime.Utc
  readonly storedAt: DateTime.Utc
  /** 1 on the first delivery, and one more after each failure. */
  readonly attempt: number
}

/** A message read through a `Topic`, with its decoded body. */
export interface TypedMessage<A> extends ReceivedMessage {
  readonly value: A
}

/** A string that is equal for equal queues, to key maps by. */
export const queueKey = (queue: MessageQueue): string => `${queue.topic}@${queue.brokerName}#${queue.queueId}`

/** The Java client's order of queues, on which the members of a mixed group must agree. */
export const compareQueues = (a: MessageQueue, b: MessageQueue): number =>
  Order.String(a.topic, b.topic) || Order.String(a.brokerName, b.brokerName) || a.queueId - b.queueId
