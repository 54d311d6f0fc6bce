import { readdirSync } from "node:fs"
import { basename, dirname, join } from "node:path"
import type { Plugin } from "vitest/config"
import { filesIn, read, root } from "./files.ts"

export interface DocBlock {
  /** `docs/page.md.12.ts` for a fence on line 12. */
  readonly name: string
  /** Padded with blank lines, so that an error's line number is that of the page. */
  readonly code: string
}

export const pages = (): Array<string> => [
  ...readdirSync(root).filter((file) => file === "README.md"),
  ...filesIn("docs", ".md"),
]

/** Every fenced block of a Markdown page. */
export const fencesOf = (page: string, text = read(page)) =>
  [...text.matchAll(/^[ \t]*(`{3,}) *(\w*)[^\n]*\n([^]*?)^[ \t]*\1/gm)].map(({ 2: language, 3: code = "", index }) => ({
    language,
    code,
    line: text.slice(0, index).split("\n").length,
  }))

/** The files that the tutorial has its reader save, by name. */
export const tutorialFiles = (): Array<readonly [string, string]> =>
  [...read("docs/tutorial.md").matchAll(/Save this as\s`(.*)`:\n\n```ts\n([^]*?)```/g)].map(([, name, code]) => [
    name!,
    code!,
  ])

/** The TypeScript blocks of a Markdown page. A block that imports `./orders.ts` gets the page's first. */
export const blocksOf = (page: string, text = read(page)): Array<DocBlock> => {
  const blocks = fencesOf(page, text).filter(({ language }) => language === "ts")
  const first = `./${basename(page)}.${blocks[0]?.line}.ts`
  return blocks.map(({ code, line }) => ({
    name: `${page}.${line}.ts`,
    code: "\n".repeat(line) + code.replace("./orders.ts", first),
  }))
}

const testsOf = (page: string): Array<DocBlock> =>
  blocksOf(page).filter(({ code }) => /from ["']@effect\/vitest["']/.test(code))

export const pagesWithTests = (): Array<string> => pages().filter((page) => testsOf(page).length > 0)

/** Lets vitest run a page: the page becomes a module that imports each of its test blocks. */
export const docTests = (): Plugin => {
  const modules = new Map<string, string>()
  for (const page of pagesWithTests()) {
    const blocks = testsOf(page).map(({ name, code }) => ({ id: join(root, name), code }))
    for (const { code, name } of blocksOf(page)) modules.set(join(root, name), code)
    modules.set(join(root, page), blocks.map(({ id }) => `import ${JSON.stringify(id)}`).join("\n"))
  }
  return {
    name: "doc-tests",
    enforce: "pre",
    resolveId: (id, importer = "") =>
      [id, join(root, id), join(dirname(importer), id)].find((path) => modules.has(path)),
    load: (id) => modules.get(id),
  }
}
