import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { createInterface } from "node:readline"
import { CommandError, OutputClosed } from "./commandError.ts"
import { printable } from "./text.ts"

/** What writing to standard output can fail with. */
export type OutputError = OutputClosed | CommandError

const clearLine = process.stderr.isTTY ? "\r\x1b[K" : ""

/** Ends when the lines have left this process, so that a slow reader holds back whatever makes them. */
export const print = (lines: ReadonlyArray<string>): Effect.Effect<void, OutputError> =>
  Effect.callback((resume) => {
    if (lines.length === 0) return resume(Effect.void)
    process.stdout.write(`${lines.join("\n")}\n`, (error?: NodeJS.ErrnoException | null) => {
      if (!error) resume(Effect.void)
      else if (error.code === "EPIPE") resume(new OutputClosed())
      else resume(new CommandError({ message: `Cannot write the output: ${error.message}` }))
    })
  })

/** Writes a line for people on standard error. */
export const say = (line: string): void => void process.stderr.write(`${clearLine}${printable(line)}\n`)

export const note = (line: string): Effect.Effect<void> => Effect.sync(() => say(line))

/** Clears the line of progress, if results are about to be printed on the same terminal. */
export const hideProgress: Effect.Effect<void> = Effect.sync(() => {
  if (process.stdout.isTTY) process.stderr.write(clearLine)
})

/** Keeps a line of progress on the terminal, if there is one, while the scope lasts. */
export const showProgress = Effect.fnUntraced(function* (
  line: () => string,
): Effect.fn.Return<void, never, Scope.Scope> {
  if (!process.stderr.isTTY) return
  yield* Effect.addFinalizer(() => Effect.sync(() => process.stderr.write(clearLine)))
  yield* Effect.sync(() => process.stderr.write(clearLine + line())).pipe(
    Effect.delay("200 millis"),
    Effect.forever,
    Effect.forkScoped,
  )
})

const readAnswer: Effect.Effect<string> = Effect.callback((resume) => {
  const input = createInterface({ input: process.stdin, terminal: false })
  let answer = ""
  input.once("line", (line) => {
    answer = line
    input.close()
  })
  input.once("close", () => resume(Effect.succeed(answer)))
  return Effect.sync(() => input.close())
})

/** Shows what is about to happen, and fails unless the user agrees. */
export const confirm = Effect.fnUntraced(function* (plan: ReadonlyArray<string>): Effect.fn.Return<void, CommandError> {
  plan.forEach(say)
  if (!process.stdin.isTTY) {
    return yield* new CommandError({ message: "Nothing was changed: there is no terminal to ask on. Pass --yes." })
  }
  process.stderr.write("Go ahead? [y/N] ")
  if (!/^y(es)?$/i.test((yield* readAnswer).trim())) return yield* new CommandError({ message: "Nothing was changed." })
})
