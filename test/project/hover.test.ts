import { execFileSync } from "node:child_process"
import { mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs"
import { join } from "node:path"
import { expect, onTestFinished, test } from "vitest"
import { root } from "./files.ts"
import { type Declaration, modules } from "./publicApi.ts"

const idOf = ({ file, name }: Declaration) => `${file} ${name}`

test("every export has a sentence", () => {
  const { all } = modules()
  const documented = new Set(all.filter(({ doc }) => /\w.*\.\s/s.test(doc)).map(idOf))
  expect(all.length).toBeGreaterThan(200)
  expect([...new Set(all.map(idOf))].filter((id) => !documented.has(id))).toEqual([])
})

test("no public signature shows an alias that is not exported", { timeout: 120_000 }, () => {
  mkdirSync(join(root, ".cache"), { recursive: true })
  const folder = mkdtempSync(join(root, ".cache", "declarations-"))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  const tsc = join(root, "node_modules/typescript/bin/tsc")
  execFileSync(process.execPath, [tsc, "-p", "tsconfig.build.json", "--emitDeclarationOnly", "--outDir", folder], {
    cwd: root,
  })
  const { all, find } = modules((file) => readFileSync(join(folder, file.slice(4).replace(/\.ts$/, ".d.ts")), "utf8"))
  const isPublic = new Set(all.map(idOf))
  // The requests' types are the wire's own, and a class's base is the compiler's.
  const shown = all
    .filter(({ file }) => !file.startsWith("src/protocol/requests/"))
    .flatMap(({ file, text }) =>
      [
        ...text
          .replaceAll(/\/\*[^]*?\*\/|"[^"\n]*"|(?<=^export interface \w+ )extends [^{]*/g, "")
          .matchAll(/(?<![.\w])[A-Z]\w+(\.[A-Z]\w+)?(?!\w*\??:)/g),
      ].flatMap(([path]) => find(file, path)),
    )
    .filter(({ name }) => !name.endsWith("_base"))
  expect(shown.length).toBeGreaterThan(300)
  expect([...new Set(shown.map(idOf))].filter((id) => !isPublic.has(id))).toEqual([])
})
