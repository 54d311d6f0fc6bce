import { posix } from "node:path"
import { expect, test } from "vitest"
import { filesIn, read } from "./files.ts"

/** From the top. `.` is the files directly in src: the main entry point and its wiring. */
const layers = [
  "cli",
  "testing",
  "sql",
  ".",
  "admin",
  "consumer",
  "producer",
  "cluster",
  "remoting",
  "naming",
  "protocol",
  "runtime",
  "model",
]

const rankOf = (file: string): number => layers.indexOf(posix.dirname(file).split("/")[1] ?? ".")

/** The imports of a file, of types or values, static or dynamic, that break the order of the layers. */
const faultsOf = (file: string, source: string): Array<string> => {
  if (rankOf(file) === -1) return [`${file} is in no layer`]
  const code = source.replaceAll(/^\s*(\/?\*|\/\/).*$/gm, "")
  return [...code.matchAll(/\b(?:from|import)\s*\(?\s*"((?:\.|effect-rocketmq)[^"]*)"/g)]
    .map(([, specifier = ""]) => specifier)
    .filter((specifier) => {
      const imported = posix.join(posix.dirname(file), specifier)
      return !specifier.startsWith(".") || !imported.startsWith("src/") || rankOf(imported) < rankOf(file)
    })
    .map((specifier) => `${file} imports ${specifier}`)
}

test("imports point down the layers, so the main entry point loads neither the fake, the CLI nor SQL", () => {
  const files = filesIn("src", ".ts")
  expect(files).not.toEqual([])
  expect(files.flatMap((file) => faultsOf(file, read(file)))).toEqual([])
})

test.for([
  ["src/model/A.ts", 'import type { B } from "../protocol/B.ts"'],
  ["src/protocol/requests/A.ts", 'import {\n  B,\n} from "../../RocketMQ.ts"'],
  ["src/index.ts", 'export * from "./testing/index.ts"'],
  ["src/RocketMQ.ts", 'await import("./cli/main.ts")'],
  ["src/index.ts", 'import "effect-rocketmq/testing"'],
  ["src/cli/A.ts", 'import "../../package.json"'],
  ["src/utils/A.ts", ""],
])("the rule refuses %s with %j", ([file = "", source = ""]) => {
  expect(faultsOf(file, source)).toHaveLength(1)
})
