import { readdirSync } from "node:fs"
import { join } from "node:path"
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

/** The TypeScript blocks of a Markdown page. */
export const blocksOf = (page: string, text = read(page)): Array<DocBlock> =>
  [...text.matchAll(/^[ \t]*(`{3,}) *(?:ts|typescript)\b[^\n]*\n([^]*?)^[ \t]*\1/gim)].map((match) => {
    const line = text.slice(0, match.index).split("\n").length
    return { name: `${page}.${line}.ts`, code: `${"\n".repeat(line)}${match[2]}` }
  })

const testsOf = (page: string): Array<DocBlock> =>
  blocksOf(page).filter(({ code }) => /from ["']@effect\/vitest["']/.test(code))

export const pagesWithTests = (): Array<string> => pages().filter((page) => testsOf(page).length > 0)

/** Lets vitest run a page: the page becomes a module that imports each of its test blocks. */
export const docTests = (): Plugin => {
  const modules = new Map<string, string>()
  for (const page of pagesWithTests()) {
    const blocks = testsOf(page).map(({ name, code }) => ({ id: join(root, name), code }))
    for (const { id, code } of blocks) modules.set(id, code)
    modules.set(join(root, page), blocks.map(({ id }) => `import ${JSON.stringify(id)}`).join("\n"))
  }
  return {
    name: "doc-tests",
    enforce: "pre",
    resolveId: (id) => [id, join(root, id)].find((path) => modules.has(path)),
    load: (id) => modules.get(id),
  }
}
