// `npm run test:guards [-- words]`: makes each change in a copy of the project, and expects its tests to fail.
import { spawnSync } from "node:child_process"
import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { root } from "../project/files.ts"
import { type Change, changes } from "./changes.ts"
import { patch } from "./patch.ts"

const copy = mkdtempSync(join(tmpdir(), "rocketmq-guards-"))
process.on("exit", () => rmSync(copy, { recursive: true, force: true }))
for (const part of ["src", "test", "package.json", "tsconfig.json", "vitest.config.ts", "vitest.shared.ts"]) {
  cpSync(join(root, part), join(copy, part), { recursive: true })
}
symlinkSync(join(root, "node_modules"), join(copy, "node_modules"), "junction")

/** The first test that fails. */
const firstFailure = (tests: string): string | undefined => {
  const vitest = [join(root, "node_modules/vitest/vitest.mjs"), "run", "--bail=1", "--silent=true", `test/${tests}`]
  const env = { ...process.env, NO_COLOR: "1" }
  const { status, stderr } = spawnSync(process.execPath, vitest, { cwd: copy, env, encoding: "utf8", timeout: 600_000 })
  const failed = /^ FAIL .*?(test\/.* > .*)/m.exec(stderr)?.[1]
  if (status !== 0 && failed === undefined) throw new Error(`The tests of ${tests} did not run.\n${stderr}`)
  return failed
}

const attempt = ({ file, heldBy, right, wrong }: Change): string | undefined => {
  const path = join(copy, "src", file)
  const source = readFileSync(path, "utf8")
  writeFileSync(path, patch(source, right, wrong))
  try {
    return firstFailure(heldBy)
  } finally {
    writeFileSync(path, source)
  }
}

const chosen = changes.filter(({ name }) => new RegExp(process.argv[2] ?? "").test(name))
for (const tests of new Set(chosen.map(({ heldBy }) => heldBy))) {
  const failed = firstFailure(tests)
  if (failed !== undefined) throw new Error(`This fails with no change made: ${failed}`)
}
let caught = 0
for (const change of chosen) {
  const failed = attempt(change)
  console.log(failed ? `Caught: a client that ${change.name}.\n  ${failed}` : `MISSED: a client that ${change.name}.`)
  if (failed) caught++
}
console.log(`${caught} of ${chosen.length} changes were caught.`)
process.exit(caught > 0 && caught === chosen.length ? 0 : 1)
