import { posix } from "node:path"
import { expect, test } from "vitest"
import { filesIn, read } from "./files.ts"

const files = filesIn("src", ".ts")
const codeOf = (file: string): string => read(file).replaceAll(/^\s*(\/?\*|\/\/).*$/gm, "")
const importsOf = (file: string, statement = /\bfrom "(\.[^"]*)"/g): Array<string> =>
  [...codeOf(file).matchAll(statement)].map(([, specifier = ""]) => posix.join(posix.dirname(file), specifier))

/** Whatever starts a fiber whose failure nobody need read. */
const rawFork = /\bEffect\.(fork\w*|run(Fork|Callback|Promise|Sync)\w*)\b|\bFiber(Map|Set|Handle)\b|\bsetInterval\b/

/** The places that may, each with who reads the fiber's exit. */
const mayFork = {
  "src/cli/terminal.ts": "it only redraws a progress line, in the scope of its command",
  "src/sql/table.ts": "it logs each failure to prune, and tries again later",
  "src/runtime/supervisor.ts": "it reports each failure and starts the loop again",
  "src/runtime/background.ts": "it passes each defect to the supervisor",
  "src/consumer/handling/runner.ts": "a handler's exit settles its message",
  "src/producer/send/asyncBuffer.ts": "an async send's exit goes to its PendingSend, or to flush and the log",
}

test("only the supervisor and the data path start fibers", () => {
  const forking = files.filter((file) => rawFork.test(codeOf(file)))
  expect(forking.toSorted()).toEqual(Object.keys(mayFork).toSorted())
})

test.for(["Effect.forkScoped(loop)", "loop.pipe(Effect.forkDetach)", "Effect.runForkWith(context)", "FiberSet.make()"])(
  "that rule sees %s",
  (code) => expect(code).toMatch(rawFork),
)

test("no files import each other in a circle, not even for types", () => {
  const done = new Set<string>()
  const circles: Array<string> = []
  const visit = (file: string, path: ReadonlyArray<string>): void => {
    if (path.includes(file)) circles.push([...path.slice(path.indexOf(file)), file].join(" > "))
    else if (!done.has(file)) for (const imported of importsOf(file)) visit(imported, [...path, file])
    done.add(file)
  }
  for (const file of files) visit(file, [])
  expect([done.size, circles]).toEqual([files.length, []])
})

test("outside protocol/, a file's name has a capital only if an entry point exports from it", () => {
  const exported = new Set(files.filter((file) => file.endsWith("/index.ts")).flatMap((file) => importsOf(file)))
  const capitals = files.filter((file) => /\/[A-Z]\w*\.ts$/.test(file) && !file.startsWith("src/protocol/"))
  expect(capitals).not.toEqual([])
  expect(capitals.filter((file) => !exported.has(file))).toEqual([])
})
