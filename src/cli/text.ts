import { displayWidth } from "effect/cli/CliOutput"
import * as DateTime from "effect/DateTime"
import { printable } from "../index.ts"

export { printable }

const width = 80

/** `JSON.stringify` leaves DEL and the C1 controls as they are. */
export const jsonLine = (value: unknown): string => printable(JSON.stringify(value))

export const count = (amount: number, noun: string): string =>
  `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`

/** A number is aligned to the right. */
export type Cell = string | number | undefined

/** The lines of a table, each column as wide as its widest cell. */
export const table = (header: ReadonlyArray<string>, rows: ReadonlyArray<ReadonlyArray<Cell>>): Array<string> => {
  const lines = [header, ...rows].map((row) => row.map((cell) => printable(String(cell ?? "-"))))
  const columns = header.map((_, index) => ({
    size: lines.reduce((size, line) => Math.max(size, displayWidth(line[index] ?? "")), 0),
    numeric: rows.some((row) => typeof row[index] === "number"),
  }))
  return lines.map((line) =>
    columns
      .map(({ numeric, size }, index) => {
        const text = line[index] ?? ""
        const padding = " ".repeat(size - displayWidth(text))
        return numeric ? padding + text : text + padding
      })
      .join("  ")
      .trimEnd(),
  )
}

/** Breaks a line at spaces to fit 80 columns. Later lines start with `indent`. */
export const wrap = (line: string, indent: string = ""): Array<string> => {
  const lines = [""]
  for (const [word] of printable(line).matchAll(/ *[^ ]+/g)) {
    const last = lines.pop() ?? ""
    if (last === "" || displayWidth(last + word) <= width) lines.push(last + word)
    else lines.push(last, indent + word.trimStart())
  }
  return lines
}

/** The start of a line, as much of it as fits 80 columns. */
export const clip = (line: string): string => {
  const characters = Array.from(printable(line.slice(0, 2 * width)))
  if (displayWidth(characters.join("")) <= width) return characters.join("")
  characters.length = Math.min(characters.length, width - 1)
  while (displayWidth(characters.join("")) >= width) characters.pop()
  return `${characters.join("")}…`
}

/** A time to the second. */
export const shortTime = (time: DateTime.Utc): string => DateTime.formatIso(time).replace(/\.\d+Z$/, "Z")
