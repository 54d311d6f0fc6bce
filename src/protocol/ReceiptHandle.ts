import { Malformed } from "./Malformed.ts"
import { decodeProperties, encodeProperties, Property } from "./Properties.ts"
import type { Input, Output } from "./Request.ts"
import { type AckBatch, type ChangeInvisibility, type Pop, poppedFrom } from "./requests/pop.ts"
import type { ReadFrom } from "./RetryCopy.ts"
import type { StoredMessage } from "./StoredMessage.ts"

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
  readonly handle: ReceiptHandle
}

// A broker scans some thousands of entries for a pop. This bounds the bit set of an acknowledgement.
const maxSpan = 1 << 20

const entriesOf = (info: string = ""): Array<Array<string>> => info.split(";").map((entry) => entry.split(" "))

// The broker gives a retry the subscribed topic's name, with the retry topic's queue and offset.
const asRetry = (stored: StoredMessage, from: ReadFrom, retry: string): StoredMessage => ({
  ...stored,
  topic: poppedFrom(from.topic, from.consumerGroup, retry),
  properties: encodeProperties({ ...decodeProperties(stored.properties), [Property.RetryTopic]: from.topic }),
})

/**
 * Pairs a reply's messages with their handles, and throws if one has none. It goes by the header, which lists them in
 * order: the `POP_CK` property can be a stale one that a sender copied.
 */
export const readPopped = (reply: Output<typeof Pop>, from: ReadFrom): Array<Popped> => {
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
  const handleOf = (stored: StoredMessage): ReceiptHandle => {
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
    // A batch that is stored whole has one handle for all of its messages.
    const handle = last?.stored.commitLogOffset === stored.commitLogOffset ? last.handle : handleOf(stored)
    const { checkpoint } = handle
    return (last = { stored: checkpoint.retry === "0" ? stored : asRetry(stored, from, checkpoint.retry), handle })
  })
}

export const toAckBatch = (handles: ReadonlyArray<ReceiptHandle>, from: ReadFrom): Input<typeof AckBatch> => {
  const spans = new Map<Checkpoint, Array<number>>()
  for (const { checkpoint, offset } of handles) {
    const list = spans.get(checkpoint) ?? []
    list.push(offset - checkpoint.start)
    spans.set(checkpoint, list)
  }
  const acks = [...spans].map(([checkpoint, list]) => {
    const bits = new Uint8Array((Math.max(...list) >> 3) + 1)
    for (const span of list) bits[span >> 3] = (bits[span >> 3] ?? 0) | (1 << (span & 7))
    return { ...checkpoint, consumerGroup: from.consumerGroup, topic: from.topic, bits }
  })
  return { body: { brokerName: from.brokerName, acks } }
}

/** The part of a `ChangeInvisibility` that names the message. */
export const toChange = (
  { checkpoint, offset }: ReceiptHandle,
  from: ReadFrom,
): Omit<Input<typeof ChangeInvisibility>, "invisibleTime"> => {
  const { invisibleTime, popTime, queueId, retry, reviveQid, start } = checkpoint
  return {
    ...from,
    topic: poppedFrom(from.topic, from.consumerGroup, retry),
    queueId,
    offset,
    extraInfo: [start, popTime, invisibleTime, reviveQid, retry, from.brokerName, queueId, offset].join(" "),
  }
}

/** The handle that replaces one after a `ChangeInvisibility`. */
export const changed = (
  { checkpoint, offset }: ReceiptHandle,
  reply: Output<typeof ChangeInvisibility>,
): ReceiptHandle => {
  const { invisibleTime, popTime, reviveQid } = reply
  return { checkpoint: { ...checkpoint, start: offset, popTime, invisibleTime, reviveQid }, offset }
}
