import { spawnSync } from "node:child_process"
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { basename, join } from "node:path"
import { expect, onTestFinished, test } from "vitest"
import { blocksOf, type DocBlock, pages } from "./docBlocks.ts"
import { filesIn, read, root } from "./files.ts"

/** What the compiler says about doc blocks and files of the project: nothing, if they are sound. */
const typeErrors = (blocks: ReadonlyArray<DocBlock>, files: ReadonlyArray<string> = []): string => {
  // Inside the project, so that the blocks find node_modules.
  mkdirSync(join(root, ".cache"), { recursive: true })
  const folder = mkdtempSync(join(root, ".cache", "types-"))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  for (const { name, code } of blocks) writeFileSync(join(folder, basename(name)), code)
  const config = {
    extends: join(root, "tsconfig.json"),
    // As in a library that exports what it makes with ours.
    compilerOptions: { declaration: true },
    include: ["*.ts", ...files.map((file) => join(root, file))],
  }
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify(config))
  const tsc = [join(root, "node_modules/typescript/bin/tsc"), "-p", folder, "--pretty", "false"]
  const { status, stdout, stderr } = spawnSync(process.execPath, tsc, { cwd: root, encoding: "utf8" })
  return status === 0 ? "" : `tsc ended with ${status}\n${stdout}${stderr}`
}

test("the docs' blocks, the examples and the type tests compile", { timeout: 180_000 }, () => {
  const hoverExamples = filesIn("src", ".ts").flatMap((file) => blocksOf(file, read(file).replaceAll(/^ +\* ?/gm, "")))
  expect(hoverExamples.length).toBeGreaterThan(8)
  const blocks = [...pages().flatMap((page) => blocksOf(page)), ...hoverExamples]
  const files = ["src/index.ts", ...filesIn("examples", ".ts"), ...filesIn("test", ".test-d.ts")]
  expect(typeErrors(blocks, files)).toBe("")
})

test("each block is a module of its own, and an error names the page's line", { timeout: 180_000 }, () => {
  const page = ["# Page", "```ts", "const a = 1", "```", "```sh", "ls", "```", "  ```ts", "  console.log(a)", "  ```"]
  const errors = typeErrors(blocksOf("page.md", page.join("\r\n")))
  expect(errors.match(/page\.md.*/g)).toEqual(["page.md.8.ts(9,15): error TS2304: Cannot find name 'a'."])
})
