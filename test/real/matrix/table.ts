/** The table of docs/compatibility.md, which `features.matrix.ts` fills in. */
import { existsSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { projectRoot } from "../support/Jars.ts"
import { servers } from "./servers.ts"

declare module "vitest" {
  interface TaskMeta {
    /** What the test saw of the feature that it is named after. */
    cell?: string
  }
}

interface Report {
  readonly testResults: ReadonlyArray<{
    readonly name: string
    readonly assertionResults: ReadonlyArray<{ title: string; status: string; meta: { cell?: string } }>
  }>
}

const page = join(projectRoot, "docs/compatibility.md")
const tablePattern = /^\| Feature .*\n(?:\|.*\n)*/m
const columns = Object.keys(servers).filter((name) => servers[name]?.starts !== "none")

const cellsOf = (line: string): Array<string> =>
  line
    .split("|")
    .slice(1, -1)
    .map((cell) => cell.trim())

/** Writes one server's column from vitest's report, if the whole of that file ran. */
export const writeColumn = (server: string, reportFile: string): void => {
  if (!existsSync(reportFile) || !existsSync(page)) return
  const { testResults } = JSON.parse(readFileSync(reportFile, "utf8")) as Report
  const tests = testResults.find(({ name }) => name.endsWith("/features.matrix.ts"))?.assertionResults ?? []
  if (tests.length === 0 || tests.some(({ status }) => status !== "passed" && status !== "failed")) return
  const text = readFileSync(page, "utf8")
  const [header = [], , ...known] = (tablePattern.exec(text)?.[0] ?? "").trim().split("\n").map(cellsOf)
  const rows = tests.map(({ meta, status, title }) => {
    const old = known.find(([feature]) => feature === title)
    const seen = status === "passed" ? (meta.cell ?? "") : "FAILS"
    return [title, ...columns.map((name) => (name === server ? seen : (old?.[header.indexOf(name)] ?? "")))]
  })
  const names = ["Feature", ...columns]
  const widths = names.map((name, index) => Math.max(name.length, ...rows.map((row) => row[index]?.length ?? 0)))
  const line = (cells: ReadonlyArray<string>): string =>
    `| ${cells.map((cell, index) => cell.padEnd(widths[index] ?? 0)).join(" | ")} |\n`
  const table = [names, widths.map((width) => "-".repeat(width)), ...rows].map(line).join("")
  writeFileSync(
    page,
    text.replace(tablePattern, () => table),
  )
}
