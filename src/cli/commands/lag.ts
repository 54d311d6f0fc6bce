import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import * as Effect from "effect/Effect"
import * as Schedule from "effect/Schedule"
import { Admin, type GroupLag } from "../../index.ts"
import { named, optional, toggle } from "../flags.ts"
import { queueName } from "../messages.ts"
import { report, root, showing } from "../root.ts"
import { note, print } from "../terminal.ts"
import { count, printable, shortTime, table, wrap } from "../text.ts"

const barWidth = 20

const summary = ({ deadLetters, group, lag, queues }: GroupLag): string =>
  (queues.length === 0
    ? `${group} has no offsets yet; name a topic with --topic.`
    : `${group} is ${count(lag, "message")} behind.`) +
  (deadLetters > 0 ? ` It has ${count(deadLetters, "dead letter")}.` : "")

/** Client ids are too long for a column, so the table has their numbers. */
const ownersOf = ({ queues }: GroupLag): Array<string> =>
  [...new Set(queues.flatMap(({ owner }) => owner ?? []))].toSorted()

/** With bars, the longest is `scale` messages. */
const lagTable = (measured: GroupLag, scale?: number): Array<string> => {
  const owners = ownersOf(measured)
  return [
    ...table(
      ["TOPIC", "QUEUE", "OFFSET", "END", "LAG", scale === undefined ? "CAUGHT UP TO" : "", "OWNER"],
      measured.queues.map(({ caughtUpTo, lag, maxOffset, offset, owner, queue }) => [
        // The group's name would only repeat.
        queue.topic === `%RETRY%${measured.group}` ? "(retries)" : queue.topic,
        queueName(queue),
        offset,
        maxOffset,
        lag,
        scale === undefined
          ? caughtUpTo && shortTime(caughtUpTo)
          : "█".repeat(Math.ceil((barWidth * lag) / scale)).padEnd(barWidth, "·"),
        owner && `#${owners.indexOf(owner) + 1}`,
      ]),
    ),
    ...(owners.length > 0 ? [""] : []),
    ...owners.map((owner, index) => printable(`#${index + 1} is ${owner}`)),
    ...(measured.silentMembers ?? []).flatMap((member) => wrap(`${member} did not say which queues it holds.`)),
  ]
}

/** Draws over the last frame, and never more than fits, or the terminal would scroll. */
const redraw = (lines: ReadonlyArray<string>): Array<string> => {
  const room = Math.max((process.stdout.rows || 24) - 1, 2)
  const shown = lines.length <= room ? lines : [...lines.slice(0, room - 1), `and ${lines.length - room + 1} more`]
  return [`\x1b[H${shown.join("\x1b[K\n")}\x1b[J`]
}

export const lag = Command.make(
  "lag",
  {
    group: named("group", "The consumer group"),
    topic: Flag.String("topic").pipe(optional("Only this topic")),
    watch: toggle("watch", "Measure again every second"),
  },
  Effect.fnUntraced(function* ({ group, topic, watch }) {
    const { json } = yield* root
    const measure = (yield* Admin).lag(group, { topic, owners: true })
    if (!watch) {
      return yield* showing(measure, (lag) =>
        report([lag], () => [...(lag.queues.length > 0 ? [...lagTable(lag), ""] : []), ...wrap(summary(lag))]),
      )
    }
    // The scale only grows, so that bars shrink as the group catches up.
    let scale = 1
    const frame = (heading: string, lag?: GroupLag) => {
      scale = lag?.queues.reduce((longest, queue) => Math.max(longest, queue.lag), scale) ?? scale
      const lines = [printable(heading), "", ...(lag === undefined ? [] : lagTable(lag, scale))]
      return print(process.stdout.isTTY ? redraw(lines) : [...lines, ""])
    }
    // A watch outlasts an outage, and says that its figures are not whole.
    yield* measure.pipe(
      Effect.flatMap((lag) => (json ? report([lag], () => []) : frame(summary(lag), lag))),
      Effect.catchTags({
        IncompleteError: (error) => (json ? note(error.message) : frame(error.message, error.partial)),
        NameServerUnavailableError: (error) => (json ? note(error.message) : frame(error.message)),
      }),
      Effect.repeat(Schedule.spaced("1 second")),
    )
  }),
).pipe(Command.withDescription("Show how far a group is behind in each queue, and which member holds it"))
