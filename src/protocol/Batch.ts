/** batch = (i32 item size | i32 0 | i32 0 | i32 flag | i32 n, body | i16 n, properties)* */
import { asBuffer, ByteReader, ByteWriter } from "./Bytes.ts"

/** One message of a batch request. */
export interface BatchItem {
  readonly flag: number
  readonly body: Uint8Array
  /** Encoded. */
  readonly properties: string
}

const fixedSize = 22

/** Room enough for `encodeBatch`. */
export const batchCapacity = (items: ReadonlyArray<BatchItem>, shared: string): number => {
  let capacity = 0
  for (const item of items) capacity += fixedSize + item.body.length + (item.properties.length + shared.length) * 3
  return capacity
}

/** `shared` is encoded properties that every item gets after its own. It gives a view of `room`, if that is given. */
export const encodeBatch = (items: ReadonlyArray<BatchItem>, shared: string = "", room?: Buffer): Buffer => {
  const sharedBytes = Buffer.from(shared)
  const out = new ByteWriter(room ?? batchCapacity(items, shared))
  for (const item of items) {
    const start = out.position
    out.position += 4
    out.int32(0)
    out.int32(0)
    out.int32(item.flag)
    out.int32(item.body.length)
    out.bytes(item.body)
    const properties = out.position
    out.text(2, item.properties)
    out.bytes(sharedBytes)
    out.buffer.writeUInt16BE(out.position - properties - 2, properties)
    out.buffer.writeInt32BE(out.position - start, start)
  }
  return out.done()
}

export const decodeBatch = (bytes: Uint8Array): Array<BatchItem> => {
  const reader = new ByteReader(asBuffer(bytes))
  const items: Array<BatchItem> = []
  while (reader.position < reader.end) {
    reader.skip(12)
    items.push({ flag: reader.int32(), body: reader.bytes(reader.int32()), properties: reader.text(reader.uint16()) })
  }
  return items
}
