import * as Effect from "effect/Effect"
import type * as Tracer from "effect/Tracer"
import type { Background } from "./background.ts"

const windowMillis = 10_000
const linesPerWindow = 10

/** Allows ten log lines in ten seconds. For a line that may be logged, it returns a note of how many were left out. */
export const makeThrottle = (now: () => number): (() => string | undefined) => {
  let windowEnd = 0
  let lines = 0
  let skipped = 0
  return () => {
    if (now() >= windowEnd) {
      windowEnd = now() + windowMillis
      lines = 0
    }
    if (++lines > linesPerWindow) {
      skipped++
      return undefined
    }
    const more = skipped > 0 ? ` (${skipped} more like it were not logged)` : ""
    skipped = 0
    return more
  }
}

/** Logs in the background, as far as a throttle of its own allows. A line can belong to a span. */
export const throttled = (
  background: Background,
  log: (...message: ReadonlyArray<unknown>) => Effect.Effect<void>,
): ((line: () => readonly [string, ...ReadonlyArray<unknown>], span?: Tracer.AnySpan) => void) => {
  const allow = makeThrottle(background.now)
  return (line, span) => {
    const more = allow()
    if (more === undefined) return
    const logging = Effect.flatMap(Effect.sync(line), ([text, ...rest]) => log(text + more, ...rest))
    background.fork(
      span ? Effect.annotateLogs(Effect.withParentSpan(logging, span), { traceId: span.traceId }) : logging,
    )
  }
}
