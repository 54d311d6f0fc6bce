import { closeSync, mkdtempSync, openSync, readFileSync, rmSync, writeSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import type { Event, Fact } from "../simulation/History.ts"

/** A history in a file, where it does not count as heap and can be read after a failure. */
export const openJournal = () => {
  const folder = mkdtempSync(join(tmpdir(), "rocketmq-history-"))
  const path = join(folder, "events.jsonl")
  const start = performance.now()
  let file: number | undefined = openSync(path, "w")
  return {
    path,
    record: (fact: Fact) => {
      if (file === undefined) return
      writeSync(file, `${JSON.stringify({ at: Math.round(performance.now() - start), ...fact })}\n`)
    },
    read: (): Array<Event> =>
      readFileSync(path, "utf8")
        .split("\n")
        .flatMap((line) => (line === "" ? [] : [JSON.parse(line)])),
    close: ({ keep }: { readonly keep: boolean }) => {
      if (file !== undefined) closeSync(file)
      file = undefined
      if (!keep) rmSync(folder, { recursive: true })
    },
  }
}
