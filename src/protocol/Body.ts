import * as Schema from "effect/Schema"
import * as SchemaGetter from "effect/SchemaGetter"
import { asBuffer } from "./Bytes.ts"
import * as Json from "./Json.ts"
import { decodeStored, encodeStored, type StoredMessage } from "./StoredMessage.ts"

/** How the body of a request or reply travels. */
export interface Body<A> {
  encode(value: A): Uint8Array
  decode(bytes: Uint8Array): A
}

export const bytes: Body<Uint8Array> = { encode: (value) => value, decode: (value) => value }

export const storedMessages: Body<ReadonlyArray<StoredMessage>> = { encode: encodeStored, decode: decodeStored }

export const json = <A, I>(schema: Schema.Codec<A, I>): Body<A> => ({
  encode: (value) => Buffer.from(Json.stringify(Schema.encodeSync(schema)(value))),
  decode: (body) => Schema.decodeUnknownSync(schema)(Json.parse(asBuffer(body).toString())),
})

/** A queue, as bodies name it. */
export const Queue = Schema.Struct({ brokerName: Schema.String, queueId: Schema.Int, topic: Schema.String })

/** A 64-bit integer that may really pass 2^53, such as the subscription version of a Go client. */
export const Long = Schema.Union([Schema.Int, Schema.BigInt])

/** A table keyed by queue. An empty one is written like an empty object. */
export const QueueTable = <A, I>(value: Schema.Codec<A, I>): Schema.Codec<ReadonlyMap<typeof Queue.Type, A>, unknown> =>
  Schema.Unknown.pipe(
    Schema.decodeTo(Schema.ReadonlyMap(Queue, value), {
      decode: SchemaGetter.transform(
        (table: unknown) =>
          (table instanceof Map ? table : new Map(Object.entries(table ?? {}))) as ReadonlyMap<typeof Queue.Type, I>,
      ),
      encode: SchemaGetter.transform((table): unknown => table),
    }),
  )
