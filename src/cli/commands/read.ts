import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import * as DateTime from "effect/DateTime"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { fstatSync } from "node:fs"
import { Reader } from "../../index.ts"
import { named, optional, position, positive, toggle } from "../flags.ts"
import { header, toJson, toRow } from "../messages.ts"
import { client, root } from "../root.ts"
import { note, print, showProgress } from "../terminal.ts"
import { count, jsonLine } from "../text.ts"

export const read = Command.make(
  "read",
  {
    topic: named("topic", "What to read; %DLQ%GROUP has a group's dead letters"),
    from: position("from").pipe(optional("Where to start (default: earliest)")),
    follow: toggle("follow", "Keep waiting for new messages"),
    tags: Flag.String("tag").pipe(
      Flag.withDescription("Only messages with this tag; may be repeated"),
      Flag.atLeast(0),
    ),
    limit: positive("limit").pipe(optional("Stop after this many")),
  },
  Effect.fnUntraced(function* ({ follow, from = "earliest", limit, tags, topic }) {
    const { json } = yield* root
    let printed = 0
    // Into a pipe, the next program's output would run into the progress line.
    if (fstatSync(process.stdout.fd).isFile()) yield* showProgress(() => `Read ${count(printed, "message")}`)
    const messages = Reader.stream({
      topic,
      from: from instanceof Date ? DateTime.fromDateUnsafe(from) : from,
      ...(tags.length > 0 && { tags: tags.flatMap((tag) => tag.split("||")) }),
      ...(!follow && { until: "end" }),
    })
    yield* Stream.runForEachArray(limit === undefined ? messages : Stream.take(messages, limit), (some) => {
      const lines = some.map((message) => (json ? jsonLine(toJson(message)) : toRow(message)))
      if (printed === 0 && !json) lines.unshift(header)
      printed += some.length
      return print(lines)
    })
    if (printed === 0 && !json) yield* note("No messages.")
  }, Effect.scoped),
).pipe(
  Command.withDescription("Print what a topic holds. Joins no group and commits nothing"),
  Command.withExamples([{ command: "effect-rocketmq read orders --from 15m --follow --tag paid" }]),
  Command.provide(client),
)
