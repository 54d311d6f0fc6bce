import * as Effect from "effect/Effect"
import type { Background } from "./background.ts"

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
    const more = skipped > 0 ? ` (${skipped} more like it were not logged)` : ""
    background.fork(Effect.flatMap(Effect.sync(line), ([text, ...rest]) => log(text + more, ...rest)))
    skipped = 0
  }
}
