import { posix } from "node:path"
import { expect, test } from "vitest"
import { commandsOf } from "../package/scripts.ts"
import { fencesOf, pages } from "./docBlocks.ts"
import { filesIn, read } from "./files.ts"

test("a block that is neither compiled nor run in a new project is one of those with a check of its own", () => {
  const others = pages().flatMap((page) =>
    fencesOf(page)
      .filter(({ language, line }) => language !== "ts" && !commandsOf(page).some((run) => run.line === line))
      .map(({ code }) => `${page}: ${code.split(/\s+/, 2).join(" ")}`),
  )
  expect(others).toEqual([
    "README.md: npm ci",
    // In test/alerts/run.ts.
    "docs/alerts.md: groups: -",
    "docs/architecture.md: flowchart TD",
    // In test/real/JavaTools.test.ts.
    "docs/observability.md: mqadmin queryMsgTraceById",
    // In test/sql/Inbox.test.ts.
    "docs/sql.md: -- PostgreSQL",
    "docs/sql.md: -- MySQL",
    "docs/sql.md: -- SQLite",
  ])
})

test("CI runs the README's commands for a clone", () => {
  const commands = fencesOf("README.md")[0]!
    .code.replaceAll(/ *#.*/g, "")
    .trim()
    .split(/ && |\n/)
  const script = read(".ci/run").replaceAll(" run -s ", " run ")
  expect(commands.filter((command) => !new RegExp(`^[^#]* ${command}( --.*)?$`, "m").test(script))).toEqual([])
})

test("each arrow of the architecture diagram is a chain of imports", () => {
  const fileOf = (name: string) => filesIn("src", ".ts").find((file) => file.endsWith(`/${name}.ts`))!
  const reachedFrom = (start: string) => {
    const files = new Set([start])
    for (const file of files) {
      for (const [, path] of read(file).matchAll(/ from "(\..*)"/g)) files.add(posix.join(posix.dirname(file), path!))
    }
    return files
  }
  const [, ...lines] = fencesOf("docs/architecture.md")[0]!.code.trim().split(/\n */)
  const arrows = lines.flatMap((line) => {
    const [sources, targets] = line.split(" --> ").map((side) => side.split(" & "))
    return sources!.flatMap((source) => targets!.map((target) => [source, target] as const))
  })
  expect(arrows).not.toEqual([])
  expect(arrows.filter(([source, target]) => !reachedFrom(fileOf(source)).has(fileOf(target)))).toEqual([])
})

test("the changelog has the package's version", () => {
  expect(read("CHANGELOG.md")).toContain(`\n## ${JSON.parse(read("package.json")).version}\n`)
})
