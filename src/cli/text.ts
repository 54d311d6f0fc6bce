import { displayWidth } from "effect/cli/CliOutput"
import { printable } from "../index.ts"

export { printable }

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
    width: lines.reduce((width, line) => Math.max(width, displayWidth(line[index] ?? "")), 0),
    numeric: rows.some((row) => typeof row[index] === "number"),
  }))
  return lines.map((line) =>
    columns
      .map(({ numeric, width }, index) => {
        const text = line[index] ?? ""
        const padding = " ".repeat(width - displayWidth(text))
        return numeric ? padding + text : text + padding
      })
      .join("  ")
      .trimEnd(),
  )
}
