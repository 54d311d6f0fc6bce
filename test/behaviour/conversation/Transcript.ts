import { Context, Effect, Layer, Queue } from "effect"
import { type Command, RemotingClient } from "../../../src/index.ts"
import * as Json from "../../../src/protocol/Json.ts"
import { decodeProperties } from "../../../src/protocol/Properties.ts"
import { decodeStored } from "../../../src/protocol/StoredMessage.ts"
import { eventually } from "../../support/target.ts"

/** Fields whose values are ids, times or positions in a log that other tests write to as well. */
const variable = new Set(
  `msgId offsetMsgId ORIGIN_MESSAGE_ID recallHandle timestamp storeTimestamp PUSH_REPLY_TIME TIMER_DELIVER_MS
   commitLogOffset tranStateTableOffset`.split(/\s+/),
)

/** What a real broker adds and the fake leaves out. docs/testing.md lists them. */
const omitted = new Set(
  `groupSysFlag topicSysFlag IS_SUB_CHANGE IS_SUPPORT_HEART_BEAT_V2 enableActingMaster TIMER_ENQUEUE_MS
   TIMER_DEQUEUE_MS TIMER_OUT_MS TRAN_PREPARED_QUEUE_OFFSET`.split(/\s+/),
)

const sorted = (value: unknown): unknown => {
  if (Array.isArray(value)) {
    return value.map(sorted).sort((a, b) => (JSON.stringify(a) < JSON.stringify(b) ? -1 : 1))
  }
  if (typeof value === "string") return value.replace(/127\.0\.0\.1:\d+/, "ADDRESS")
  if (typeof value !== "object" || value === null) return value
  const entries = Object.entries(value)
    .filter(([key]) => !omitted.has(key))
    .sort(([a], [b]) => (a < b ? -1 : 1))
  return Object.fromEntries(
    entries.map(([key, item]) => [key, variable.has(key) ? String(item).replace(/[^,]+/g, "*") : sorted(item)]),
  )
}

const bodyLines = (bytes: Uint8Array): Array<unknown> => {
  const body = Buffer.from(bytes)
  if (body.length === 0) return []
  if (body[0] === 0x7b) return [sorted(Json.parse(body.toString()))]
  if (body[0] !== 0) return [body.toString()]
  const messages = decodeStored(body)
  if (messages.length > 8) return [`${messages.length} messages`]
  return messages.map(
    ({ body, bornTimestamp, flag, properties, queueId, queueOffset, reconsumeTimes, sysFlag, topic }) =>
      sorted({
        at: `${topic}/${queueId}/${queueOffset}`,
        body: body.length > 20 ? body.length : Buffer.from(body).toString(),
        born: bornTimestamp > 1e12 ? "*" : bornTimestamp,
        flags: `${flag} ${sysFlag} ${reconsumeTimes}`,
        properties: decodeProperties(properties),
      }),
  )
}

const isRefusal = (code: number) => [1, 3, 13, 16, 17, 29, 604].includes(code)

interface StepOptions {
  /** Asks again until the reply passes: a real broker indexes a message a moment after it stores it. */
  readonly until?: (reply: Command.Command) => boolean
  /** Text that differs between runs, beside the usual. */
  readonly hide?: RegExp
  /** Recorded in place of the reply. */
  readonly summary?: (reply: Command.Command) => ReadonlyArray<string>
}

/** Records replies as text, without what differs between runs: `salt`, ids, times and addresses. */
export const makeTranscript = Effect.fnUntraced(function* (salt: string) {
  // One of its own, on which no other service answers the broker's requests.
  const remoting = Context.get(yield* Layer.build(Layer.fresh(RemotingClient.layer)), RemotingClient)
  const lines: Array<string> = []

  const note = (title: string, { body, code, extFields }: Command.Command, hide?: RegExp) => {
    const { properties } = extFields
    const header = sorted({ ...extFields, properties: properties && decodeProperties(properties) })
    const parts = isRefusal(code)
      ? []
      : [header, ...bodyLines(body)].map(Json.stringify).filter((part) => part !== "{}")

    const text = [`${title}: ${code}`, ...parts].join("\n  ")
    const plain = text.replaceAll(salt, "")
    lines.push(hide === undefined ? plain : plain.replace(hide, "*"))
  }

  const ask =
    (address: string) =>
    (title: string, command: Command.Command, options: StepOptions = {}) =>
      eventually(remoting.invoke(address, command, { timeout: "30 seconds" }), options.until ?? (() => true)).pipe(
        Effect.tap((reply) =>
          Effect.sync(() =>
            options.summary
              ? lines.push(`${title}: [${options.summary(reply).join()}]`)
              : note(title, reply, options.hide),
          ),
        ),
      )

  /** Gives an effect that waits for the broker's next request with this code. */
  const expectPush = Effect.fnUntraced(function* (code: number) {
    const pushed = yield* Queue.unbounded<Command.Command>()
    yield* remoting.serve(code, (command) =>
      Effect.as(Queue.offer(pushed, command), { ...command, code: 0, extFields: {}, body: new Uint8Array() }),
    )
    return Queue.take(pushed)
  })

  return { remoting, ask, note, expectPush, text: () => `${lines.join("\n")}\n` }
})
