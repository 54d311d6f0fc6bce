import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import type { Background } from "../model/Background.ts"
import { InvalidMessageError } from "../model/errors.ts"

// Parsers quote what they could not read, and a Schema's paths hold the body's keys.
const withoutBody = (error: unknown): unknown => {
  if (error instanceof InvalidMessageError && Schema.isSchemaError(error.cause)) {
    return new InvalidMessageError({ field: error.field, reason: "it does not match the topic's Schema" })
  }
  if (!Schema.isSchemaError(error) && !(error instanceof SyntaxError)) return error
  return new Error(`${error.name} (its text is left out, because it may quote the body)`)
}

/** A handler's cause as logs and spans may show it. */
export const printable = (cause: Cause.Cause<unknown>): Cause.Cause<unknown> =>
  Cause.fromReasons(
    cause.reasons.map((reason) => {
      if (Cause.isInterruptReason(reason)) return reason
      const error = Cause.isFailReason(reason) ? reason.error : reason.defect
      const shown = withoutBody(error)
      return shown === error ? reason : Cause.makeFailReason(shown)
    }),
  )

const windowMillis = 10_000
const linesPerWindow = 10

/** Logs at most ten lines in ten seconds, and says in the next line how many it left out. */
export const throttled = (
  background: Background,
  log: (...message: ReadonlyArray<unknown>) => Effect.Effect<void>,
): ((line: () => readonly [string, ...ReadonlyArray<unknown>]) => void) => {
  let windowEnd = 0
  let lines = 0
  let skipped = 0
  return (line) => {
    if (background.now() >= windowEnd) {
      windowEnd = background.now() + windowMillis
      lines = 0
    }
    if (++lines > linesPerWindow) {
      skipped++
      return
    }
    const [text, ...rest] = line()
    background.fork(log(skipped > 0 ? `${text} (${skipped} more like it were not logged)` : text, ...rest))
    skipped = 0
  }
}
