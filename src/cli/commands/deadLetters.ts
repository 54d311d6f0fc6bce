import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { Admin, type DeadLetter } from "../../index.ts"
import { CommandError } from "../commandError.ts"
import { named, optional, positive, yes } from "../flags.ts"
import { bodyText, toJson } from "../messages.ts"
import { report, root, showing } from "../root.ts"
import { confirm, note, print, showProgress } from "../terminal.ts"
import { clip, count, jsonLine, printable, shortTime, wrap } from "../text.ts"

const name = named("group", "The consumer group")

const letterJson = (letter: DeadLetter): object => ({ ...toJson(letter), reason: letter.reason ?? null })

const letterLines = (letter: DeadLetter): Array<string> => [
  printable(`${letter.messageId}  ${shortTime(letter.storedAt)}`),
  clip(
    `  From    ${[letter.topic, `attempt ${letter.attempt}`, ...letter.keys.map((key) => `key ${key}`)].join(", ")}`,
  ),
  ...wrap(`  Reason  ${letter.reason ?? "not stored"}`, " ".repeat(10)),
  clip(`  Body    ${bodyText(letter)}`),
  "",
]

/** `group dead-letters`. */
export const deadLetters = Command.make(
  "dead-letters",
  { name, limit: positive("limit").pipe(optional("Stop after this many")) },
  Effect.fnUntraced(function* ({ limit, name }) {
    const { json } = yield* root
    const letters = (yield* Admin).deadLetters(name)
    let printed = 0
    yield* Stream.runForEachArray(limit === undefined ? letters : Stream.take(letters, limit), (some) => {
      printed += some.length
      return print(json ? some.map((letter) => jsonLine(letterJson(letter))) : some.flatMap(letterLines))
    })
    if (json) return
    if (printed > 0) yield* print(["For a whole error, search the consumer's log for the message's id."])
    if (printed !== limit) yield* print([`${name} has ${count(printed, "dead letter")}.`])
  }),
).pipe(Command.withDescription("Print the dead letters that have not been redriven, and why they died"))

const redriveOne = Effect.fnUntraced(function* (group: string, id: string, yes: boolean) {
  if (!yes) yield* confirm([`This delivers the dead letter ${id} to ${group} again.`])
  yield* showing((yield* Admin).redriveMessage(group, id), (letters) =>
    report(
      letters.map((letter) => ({ group, redriven: 1, ...letterJson(letter) })),
      () => [...letters.flatMap(letterLines), `Redrove ${count(letters.length, "dead letter")}.`],
    ),
  )
})

const redriveAll = Effect.fnUntraced(function* (name: string, limit: number | undefined, yes: boolean) {
  const admin = yield* Admin
  if (!yes) {
    const waiting = Math.min((yield* admin.lag(name)).deadLetters, limit ?? Infinity)
    if (waiting === 0) return yield* report([{ group: name, redriven: 0 }], () => [`${name} has no dead letters.`])
    yield* confirm([`This delivers ${count(waiting, "dead letter")} to ${name} again.`])
    limit = waiting
  }
  let done = 0
  const summary = (amount: number): string => `Redrove ${count(amount, "dead letter")}`
  const work = showProgress(() => summary(done)).pipe(
    Effect.andThen(admin.redrive(name, { limit, onProgress: (redriven) => Effect.sync(() => void (done = redriven)) })),
    Effect.scoped,
    Effect.onInterrupt(() => note("Interrupted. Running it again goes on from where it stopped.")),
  )
  yield* showing(work, (redriven) => report([{ group: name, redriven }], () => [`${summary(redriven)}.`]))
})

/** `group redrive`. */
export const redrive = Command.make(
  "redrive",
  {
    name,
    id: Flag.String("id").pipe(optional("Only the dead letter with this message id")),
    limit: positive("limit").pipe(optional("No more than this many")),
    yes,
  },
  Effect.fnUntraced(function* ({ id, limit, name, yes }) {
    if (id === undefined) return yield* redriveAll(name, limit, yes)
    if (limit !== undefined) return yield* new CommandError({ message: "Give --id or --limit, not both." })
    yield* redriveOne(name, id, yes)
  }),
).pipe(Command.withDescription("Deliver a group's dead letters to it again, or one of them"))
