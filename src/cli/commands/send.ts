import * as Argument from "effect/cli/Argument"
import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Option from "effect/Option"
import * as Result from "effect/Result"
import * as Stream from "effect/Stream"
import { createReadStream } from "node:fs"
import type { Readable } from "node:stream"
import { buffer } from "node:stream/consumers"
import { ClientConfig, type Message, Producer, Validators } from "../../index.ts"
import { CommandError } from "../commandError.ts"
import { named, optional } from "../flags.ts"
import { type Line, splitLines } from "../lines.ts"
import { fromJson, queueName } from "../messages.ts"
import { client, report, root } from "../root.ts"
import { note, showProgress } from "../terminal.ts"
import { count, printable } from "../text.ts"

type Base = Omit<Message, "body">

const linesInFlight = 1000

const unreadable = (cause: unknown): CommandError =>
  new CommandError({ message: `Cannot read the input: ${cause instanceof Error ? cause.message : String(cause)}` })

const sendOne = Effect.fnUntraced(function* (message: Message) {
  const result = yield* Effect.flatMap(Producer, (producer) => producer.send(message))
  yield* report([result], () => [
    printable(`Sent ${result.messageId} to ${queueName(result.queue)}, offset ${result.queueOffset}.`),
    printable(`Its offset id is ${result.offsetMessageId}.`),
  ])
})

const sendFile = Effect.fnUntraced(function* (base: Base, path: string) {
  const { maxMessageSize } = yield* ClientConfig
  const body = yield* Effect.tryPromise({
    try: () => buffer(createReadStream(path, { end: maxMessageSize })),
    catch: unreadable,
  })
  if (body.length <= maxMessageSize) return yield* sendOne({ ...base, body })
  return yield* new CommandError({
    message: `${path} is over the limit of ${count(maxMessageSize, "byte")} for a body.`,
  })
})

const sendLines = Effect.fnUntraced(function* (base: Base, input: Readable, json: boolean) {
  const { maxMessageSize } = yield* ClientConfig
  const { checkMessage } = yield* Validators
  const producer = yield* Producer
  let sent = 0
  const tally = (): string => `${count(sent, "message")} ${sent === 1 ? "was" : "were"} sent`
  const failAt = (line: Line, reason: string, more: string = ""): CommandError =>
    new CommandError({ message: `Line ${line.number}: ${reason.replace(/\.$/, "")}. ${tally()}${more}.` })

  const toMessage = (line: Line): Effect.Effect<Message, string> => {
    if ("fault" in line) return Effect.fail(line.fault)
    return Effect.tap(
      json ? Effect.fromResult(fromJson(line.text, base)) : Effect.succeed({ ...base, body: line.text }),
      (message) => Effect.mapError(checkMessage(message), (error) => error.message),
    )
  }

  // Everything before a bad line is sent, and nothing after it.
  const sendSome = Effect.fnUntraced(function* (lines: ReadonlyArray<Line>) {
    const good: Array<{ readonly line: Line; readonly message: Message }> = []
    let bad: { readonly line: Line; readonly reason: string } | undefined
    for (const line of lines) {
      const parsed = yield* Effect.result(toMessage(line))
      if (Result.isFailure(parsed)) {
        bad = { line, reason: parsed.failure }
        break
      }
      good.push({ line, message: parsed.success })
    }
    const results = yield* Effect.forEach(
      good,
      ({ line, message }) =>
        Effect.match(producer.send(message), {
          onSuccess: () => void (sent += 1),
          onFailure: (error) => ({ line, error }),
        }),
      { concurrency: "unbounded" },
    )
    const failed = results.find((result) => result !== undefined)
    if (failed !== undefined) {
      const later = results.findLastIndex((result) => result === undefined) > results.indexOf(failed)
      return yield* failAt(failed.line, failed.error.message, later ? ", some of them from later lines" : "")
    }
    if (bad !== undefined) return yield* failAt(bad.line, bad.reason)
  }, Effect.uninterruptible)

  if (input === process.stdin && process.stdin.isTTY) yield* note("Type a message a line, and end with Ctrl-D.")
  else yield* showProgress(() => `Sent ${count(sent, "message")}`)
  // Not fromAsyncIterable's own ending, which would wait for a read that an idle pipe never finishes.
  const reader: AsyncIterator<Uint8Array> = input[Symbol.asyncIterator]()
  const bytes = Stream.fromAsyncIterable({ [Symbol.asyncIterator]: () => ({ next: () => reader.next() }) }, unreadable)
  // JSON takes up to 6 characters for a byte.
  yield* splitLines(bytes, json ? 7 * maxMessageSize : maxMessageSize).pipe(
    Stream.runForEachArray(
      Effect.fnUntraced(function* (lines) {
        for (let start = 0; start < lines.length; start += linesInFlight) {
          yield* sendSome(lines.slice(start, start + linesInFlight))
        }
      }),
    ),
    Effect.onInterrupt(() => note(`Interrupted. ${tally()}.`)),
  )
  return sent
}, Effect.scoped)

export const send = Command.make(
  "send",
  {
    topic: named("topic", "Where to send"),
    body: named("body", "One message. Without it, each line of standard input is one").pipe(Argument.optional),
    file: Flag.String("file").pipe(Flag.withAlias("f"), optional("Send this file as one body; with --json, as lines")),
    tag: Flag.String("tag").pipe(optional("What subscriptions filter on")),
    keys: Flag.String("key").pipe(
      Flag.withDescription("A word to find the message by; may be repeated"),
      Flag.atLeast(0),
    ),
    orderKey: Flag.String("order-key").pipe(optional("Messages that share it go to one queue, in order")),
    liteTopic: Flag.String("lite-topic").pipe(optional("An ordered channel inside the topic; needs RocketMQ 5.5")),
    priority: Flag.Int("priority").pipe(optional("From 0; POP groups get the highest first; needs RocketMQ 5.5")),
    properties: Flag.KeyValuePair("property").pipe(optional("NAME=VALUE; may be repeated")),
  },
  Effect.fnUntraced(function* ({ body: given, file, ...base }) {
    const { json } = yield* root
    const body = Option.getOrUndefined(given)
    if (body !== undefined) {
      if (file !== undefined) return yield* new CommandError({ message: "Give a body or --file, not both." })
      const message: Result.Result<Message, string> = json ? fromJson(body, base) : Result.succeed({ ...base, body })
      if (Result.isSuccess(message)) return yield* sendOne(message.success)
      return yield* new CommandError({ message: `With --json the body is a whole message, but ${message.failure}.` })
    }
    if (file !== undefined && !json) return yield* sendFile(base, file)
    // A fault in the flags is not the first line's.
    yield* Effect.flatMap(Validators, ({ checkMessage }) => checkMessage({ ...base, body: "-" }))
    const sent = yield* sendLines(base, file === undefined ? process.stdin : createReadStream(file), json)
    yield* report([{ topic: base.topic, sent }], () => [`Sent ${count(sent, "message")} to ${base.topic}.`])
  }),
).pipe(
  Command.withDescription("Send one body, a file, or a message for each line of standard input"),
  Command.withExamples([
    { command: "effect-rocketmq send orders 'hello' --tag paid --key o-1" },
    { command: "effect-rocketmq read orders --json | effect-rocketmq send orders-copy --json" },
  ]),
  Command.provide(Layer.provideMerge(Producer.layer({ group: "effect-rocketmq-cli" }), client)),
)
