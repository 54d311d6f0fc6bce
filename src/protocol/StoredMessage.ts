/**
 * stored = i32 size | i32 magic | i32 body CRC | i32 queueId | i32 flag | i64 queueOffset | i64 commitLogOffset
 *        | i32 sysFlag | i64 born time | born host | i64 store time | store host | i32 reconsumeTimes
 *        | i64 prepared offset | i32 n, body | u8 n, topic | i16 n, properties
 */
import { crc32 } from "node:zlib"
import { decodeBatch } from "./Batch.ts"
import { asBuffer, ByteReader, ByteWriter } from "./Bytes.ts"
import { Malformed } from "./Malformed.ts"
import { forEachProperty } from "./Properties.ts"
import { SysFlag } from "./SysFlag.ts"

/** A message as a broker keeps it. */
export interface StoredMessage {
  readonly topic: string
  readonly queueId: number
  readonly queueOffset: number
  readonly commitLogOffset: bigint
  readonly flag: number
  readonly sysFlag: number
  readonly bornTimestamp: number
  /** See `encodeHost`. */
  readonly bornHost: Uint8Array
  readonly storeTimestamp: number
  readonly storeHost: Uint8Array
  readonly reconsumeTimes: number
  readonly preparedOffset: bigint
  /** Still compressed, if `sysFlag` says so. */
  readonly body: Uint8Array
  readonly bodyCrc: number
  /** Encoded. */
  readonly properties: string
}

const magic = 0xdaa320a7 | 0
// RocketMQ 5's layout for long topics, whose length takes two bytes.
const magicLongTopic = 0xdaa320ab | 0

/** What a stored message takes beside its topic, body and properties, with IPv4 hosts. */
export const storedOverhead = 91

export const bodyCrc = (body: Uint8Array): number => crc32(body) & 0x7fffffff

const readHost = (reader: ByteReader, isV6: number, last: Uint8Array | undefined): Uint8Array => {
  const length = isV6 ? 20 : 8
  return last?.length === length && reader.skipIf(last) ? last : reader.bytes(length)
}

const readTopic = (reader: ByteReader, length: number, last: string | undefined): string =>
  last?.length === length && reader.skipIfAscii(last) ? last : reader.text(length)

// Not a literal: see `arrayOf`.
class Decoded implements StoredMessage {
  readonly bodyCrc: number
  readonly queueId: number
  readonly flag: number
  readonly queueOffset: number
  readonly commitLogOffset: bigint
  readonly sysFlag: number
  readonly bornTimestamp: number
  readonly bornHost: Uint8Array
  readonly storeTimestamp: number
  readonly storeHost: Uint8Array
  readonly reconsumeTimes: number
  readonly preparedOffset: bigint
  readonly body: Uint8Array
  readonly topic: string
  readonly properties: string

  /** Neighbours mostly have the same hosts and topic, and then share those of the `last` one. */
  constructor(reader: ByteReader, last: StoredMessage | undefined) {
    const layout = reader.int32()
    if (layout !== magic && layout !== magicLongTopic)
      throw new Malformed("a stored message has the wrong magic number")
    this.bodyCrc = reader.int32()
    this.queueId = reader.int32()
    this.flag = reader.int32()
    this.queueOffset = reader.int53()
    this.commitLogOffset = reader.int64()
    this.sysFlag = reader.int32()
    // The sender chooses this one, and a wild value must not make the queue unreadable.
    this.bornTimestamp = reader.int32() * 2 ** 32 + (reader.int32() >>> 0)
    this.bornHost = readHost(reader, this.sysFlag & SysFlag.BornHostV6, last?.bornHost)
    this.storeTimestamp = reader.int53()
    this.storeHost = readHost(reader, this.sysFlag & SysFlag.StoreHostV6, last?.storeHost)
    this.reconsumeTimes = reader.int32()
    this.preparedOffset = reader.int64()
    this.body = reader.bytes(reader.int32())
    this.topic = readTopic(reader, layout === magic ? reader.uint8() : reader.uint16(), last?.topic)
    this.properties = reader.text(reader.uint16())
  }
}

// A topic of type BatchCQ stores a whole batch as one message.
const unwrap = (outer: StoredMessage): Array<StoredMessage> =>
  decodeBatch(outer.body).map((item, index) => ({
    ...outer,
    ...item,
    sysFlag: outer.sysFlag & ~SysFlag.NeedsUnwrap,
    queueOffset: outer.queueOffset + index,
    bodyCrc: bodyCrc(item.body),
  }))

/** The messages of a pull or query reply. Their bytes are views of it. */
export const decodeStored = (bytes: Uint8Array): Array<StoredMessage> => {
  const reader = new ByteReader(asBuffer(bytes))
  const messages: Array<StoredMessage> = []
  while (reader.position < reader.end) {
    const message = new Decoded(
      new ByteReader(reader.buffer, reader.skip(reader.int32() - 4), reader.position),
      messages.at(-1),
    )
    if (message.sysFlag & SysFlag.NeedsUnwrap && bodyCrc(message.body) === message.bodyCrc) {
      for (const item of unwrap(message)) messages.push(item)
    } else {
      messages.push(message)
    }
  }
  return messages
}

export const storedSize = (message: StoredMessage): number => {
  const topicSize = Buffer.byteLength(message.topic)
  const hosts = message.bornHost.length + message.storeHost.length - 16
  const text = topicSize + (topicSize > 127 ? 1 : 0) + Buffer.byteLength(message.properties)
  return storedOverhead + hosts + message.body.length + text
}

export const encodeStored = (messages: ReadonlyArray<StoredMessage>): Buffer => {
  const out = new ByteWriter(messages.reduce((sum, message) => sum + storedSize(message), 0))
  for (const message of messages) {
    const longTopic = Buffer.byteLength(message.topic) > 127
    out.int32(storedSize(message))
    out.int32(longTopic ? magicLongTopic : magic)
    out.int32(message.bodyCrc)
    out.int32(message.queueId)
    out.int32(message.flag)
    out.int64(message.queueOffset)
    out.int64(message.commitLogOffset)
    out.int32(
      (message.sysFlag & ~(SysFlag.BornHostV6 | SysFlag.StoreHostV6)) |
        (message.bornHost.length > 8 ? SysFlag.BornHostV6 : 0) |
        (message.storeHost.length > 8 ? SysFlag.StoreHostV6 : 0),
    )
    out.int64(message.bornTimestamp)
    out.bytes(message.bornHost)
    out.int64(message.storeTimestamp)
    out.bytes(message.storeHost)
    out.int32(message.reconsumeTimes)
    out.int64(message.preparedOffset)
    out.int32(message.body.length)
    out.bytes(message.body)
    out.text(longTopic ? 2 : 1, message.topic)
    out.text(2, message.properties)
  }
  return out.done()
}

export const propertyOf = (message: StoredMessage, wanted: string): string | undefined => {
  let found: string | undefined
  forEachProperty(message.properties, (name, value) => {
    if (name === wanted) found = value
  })
  return found
}

/** About how much memory a message takes. The constant stands for its fixed fields, and our objects for it. */
export const sizeOf = (message: StoredMessage): number => message.body.length + message.properties.length + 256
