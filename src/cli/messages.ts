/** Messages as the command line prints them, and as `send --json` takes them back. */
import * as DateTime from "effect/DateTime"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import { isUtf8 } from "node:buffer"
import type { Message, MessageQueue, ReceivedMessage } from "../index.ts"
import { count, printable } from "./text.ts"
import { parseTime } from "./time.ts"

export const queueName = ({ brokerName, queueId }: MessageQueue): string => `${brokerName}:${queueId}`

export const toJson = (message: ReceivedMessage): object => ({
  topic: message.topic,
  ...(isUtf8(message.body)
    ? { body: message.text }
    : { body: Buffer.from(message.body).toString("base64"), encoding: "base64" }),
  tag: message.tag,
  keys: message.keys,
  orderKey: message.orderKey,
  liteTopic: message.liteTopic,
  priority: message.priority,
  properties: message.properties,
  flag: message.flag,
  messageId: message.messageId,
  offsetMessageId: message.offsetMessageId,
  queue: message.queue,
  queueOffset: message.queueOffset,
  bornAt: DateTime.formatIso(message.bornAt),
  storedAt: DateTime.formatIso(message.storedAt),
  attempt: message.attempt,
})

export const bodyText = ({ body, text }: ReceivedMessage): string =>
  isUtf8(body) ? text : `(binary, ${count(body.length, "byte")}, base64) ${Buffer.from(body).toString("base64")}`

// Rows are printed as they come, so the widths are fixed and a longer cell pushes its row along.
const widths = [24, 10, 6, 6, 8]
const row = (cells: ReadonlyArray<string>): string =>
  cells.map((cell, index) => printable(cell).padEnd(widths[index] ?? 0)).join("  ")

export const header: string = row(["STORED", "QUEUE", "OFFSET", "TAG", "KEYS", "BODY"])

// Few topics have these, so they get no columns.
const extrasOf = ({ liteTopic, priority }: ReceivedMessage): string =>
  (liteTopic === undefined ? "" : `(lite topic ${liteTopic}) `) +
  (priority === undefined ? "" : `(priority ${priority}) `)

export const toRow = (message: ReceivedMessage): string =>
  row([
    DateTime.formatIso(message.storedAt),
    queueName(message.queue),
    String(message.queueOffset),
    message.tag ?? "-",
    message.keys.join(",") || "-",
    extrasOf(message) + bodyText(message),
  ])

const maybe = <S extends Schema.Top>(schema: S) => Schema.optional(Schema.NullOr(schema))

const Input = Schema.Struct({
  body: Schema.String,
  encoding: maybe(Schema.Literal("base64")),
  tag: maybe(Schema.String),
  keys: maybe(Schema.Array(Schema.String)),
  orderKey: maybe(Schema.String),
  liteTopic: maybe(Schema.String),
  priority: maybe(Schema.Int),
  properties: maybe(Schema.Record(Schema.String, Schema.String)),
  flag: maybe(Schema.Int),
  delayLevel: maybe(Schema.Int),
  deliverAt: maybe(Schema.String),
  // What `read --json` says of where the original is stored. The copy gets its own.
  topic: Schema.optional(Schema.Unknown),
  messageId: Schema.optional(Schema.Unknown),
  offsetMessageId: Schema.optional(Schema.Unknown),
  queue: Schema.optional(Schema.Unknown),
  queueOffset: Schema.optional(Schema.Unknown),
  bornAt: Schema.optional(Schema.Unknown),
  storedAt: Schema.optional(Schema.Unknown),
  attempt: Schema.optional(Schema.Unknown),
  reason: Schema.optional(Schema.Unknown),
})

// A misspelt field would otherwise be dropped in silence.
const decodeInput = Schema.decodeUnknownResult(Schema.fromJsonString(Input), { onExcessProperty: "error" })

/** The message on a line of JSON, or why there is none. The line's fields win over those of `base`. */
export const fromJson = (line: string, base: Omit<Message, "body">): Result.Result<Message, string> => {
  const decoded = decodeInput(line)
  if (Result.isFailure(decoded)) {
    const issue = decoded.failure.message.replace(/\s+/g, " ").slice(0, 200)
    return Result.fail(
      `it is not a message such as {"body":"text","tag":"paid","keys":["o-1"]}: ${issue}. To send it as the body, leave out --json`,
    )
  }
  const input = decoded.success
  const bytes = input.encoding ? Buffer.from(input.body, "base64") : undefined
  // Node skips whatever is not base64.
  if (bytes !== undefined && bytes.toString("base64").replace(/=/g, "") !== input.body.replace(/={1,2}$/, "")) {
    return Result.fail("its body is not base64")
  }
  const deliverAt = input.deliverAt?.includes("-") ? parseTime(input.deliverAt, 0) : undefined
  if (input.deliverAt != null && deliverAt === undefined) {
    return Result.fail("its deliverAt is not a time such as 2026-05-17T09:30:00Z")
  }
  return Result.succeed({
    topic: base.topic,
    body: bytes ?? input.body,
    tag: input.tag ?? base.tag,
    keys: input.keys?.length ? input.keys : base.keys,
    orderKey: input.orderKey ?? base.orderKey,
    liteTopic: input.liteTopic ?? base.liteTopic,
    priority: input.priority ?? base.priority,
    properties: { ...base.properties, ...input.properties },
    flag: input.flag ?? undefined,
    delayLevel: input.delayLevel ?? undefined,
    deliverAt,
  })
}
