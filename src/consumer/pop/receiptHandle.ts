import { Malformed } from "../../protocol/Malformed.ts"
import { decodeProperties, encodeProperties, Property } from "../../protocol/Properties.ts"
import type { Input, Output } from "../../protocol/Request.ts"
import { type AckBatch, type ChangeInvisibility, type Pop, poppedFrom } from "../../protocol/requests/pop.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"

/** One group's reading of one topic on one broker, by wire names. */
export interface Place {
  readonly consumerGroup: string
  readonly topic: string
  readonly brokerName: string
}

/** The broker's record of messages that it hid together. They share one object. */
export interface Checkpoint {
  readonly retry: string
  readonly queueId: number
  readonly start: number
  readonly popTime: number
  readonly invisibleTime: number
  readonly reviveQid: number
}

/** What the broker must be shown to settle a message. */
export interface ReceiptHandle {
  readonly checkpoint: Checkpoint
  readonly offset: number
}

export interface Popped {
  readonly stored: StoredMessage
  readonly receipt: ReceiptHandle
}

// A broker scans some thousands of entries for a pop. This bounds the bit set of an acknowledgement.
const maxSpan = 1 << 20

const entriesOf = (info: string = ""): Array<Array<string>> => info.split(";").map((entry) => entry.split(" "))

// The broker gives a retry the subscribed topic's name, with the retry topic's queue and offset.
const asRetry = (stored: StoredMessage, place: Place, retry: string): StoredMessage => ({
  ...stored,
  topic: poppedFrom(place.topic, place.consumerGroup, retry),
  properties: encodeProperties({ ...decodeProperties(stored.properties), [Property.RetryTopic]: place.topic }),
})

/**
 * Pairs a reply's messages with their receipts, and throws if one has none. It goes by the header, which lists them in
 * order: the `POP_CK` property can be a stale one that a sender copied.
 */
export const readPopped = (reply: Output<typeof Pop>, place: Place): Array<Popped> => {
  const { invisibleTime = 0, popTime = 0, reviveQid = 0 } = reply
  const starts = entriesOf(reply.startOffsetInfo)
  const queues = entriesOf(reply.msgOffsetInfo).map(([retry = "", queueId, offsets = ""], index) => ({
    checkpoint: {
      retry,
      queueId: Number(queueId),
      start: Number(starts[index]?.[2]),
      popTime,
      invisibleTime,
      reviveQid,
    },
    offsets: new Set(offsets.split(",").map(Number)),
  }))
  const receiptOf = (stored: StoredMessage): ReceiptHandle => {
    const offset = stored.queueOffset
    const found = queues.find((queue) => queue.checkpoint.queueId === stored.queueId && queue.offsets.delete(offset))
    const span = offset - (found?.checkpoint.start ?? NaN)
    if (found === undefined || !Number.isInteger(span) || span < 0 || span > maxSpan) {
      throw new Malformed("a popped message is not listed in the reply's header")
    }
    return { checkpoint: found.checkpoint, offset }
  }
  let last: Popped | undefined
  return reply.body.map((stored) => {
    // A batch that is stored whole has one receipt for all of its messages.
    const receipt = last?.stored.commitLogOffset === stored.commitLogOffset ? last.receipt : receiptOf(stored)
    const { checkpoint } = receipt
    return (last = { stored: checkpoint.retry === "0" ? stored : asRetry(stored, place, checkpoint.retry), receipt })
  })
}

export const toAckBatch = (receipts: ReadonlyArray<ReceiptHandle>, place: Place): Input<typeof AckBatch> => {
  const spans = new Map<Checkpoint, Array<number>>()
  for (const { checkpoint, offset } of receipts) {
    const list = spans.get(checkpoint) ?? []
    list.push(offset - checkpoint.start)
    spans.set(checkpoint, list)
  }
  const acks = [...spans].map(([checkpoint, list]) => {
    const bits = new Uint8Array((Math.max(...list) >> 3) + 1)
    for (const span of list) bits[span >> 3] = (bits[span >> 3] ?? 0) | (1 << (span & 7))
    return { ...checkpoint, consumerGroup: place.consumerGroup, topic: place.topic, bits }
  })
  return { body: { brokerName: place.brokerName, acks } }
}

/** The part of a `ChangeInvisibility` that names the message. */
export const toChange = (
  { checkpoint, offset }: ReceiptHandle,
  place: Place,
): Omit<Input<typeof ChangeInvisibility>, "invisibleTime"> => {
  const { invisibleTime, popTime, queueId, retry, reviveQid, start } = checkpoint
  return {
    ...place,
    topic: poppedFrom(place.topic, place.consumerGroup, retry),
    queueId,
    offset,
    extraInfo: [start, popTime, invisibleTime, reviveQid, retry, place.brokerName, queueId, offset].join(" "),
  }
}

/** The receipt that replaces one after a `ChangeInvisibility`. */
export const changed = (
  { checkpoint, offset }: ReceiptHandle,
  reply: Output<typeof ChangeInvisibility>,
): ReceiptHandle => {
  const { invisibleTime, popTime, reviveQid } = reply
  return { checkpoint: { ...checkpoint, start: offset, popTime, invisibleTime, reviveQid }, offset }
}
