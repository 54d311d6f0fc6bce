// `npm run test:planted`: breaks a compiled copy of the client in one way at a time, and expects the checker to notice.
import { cpSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { setImmediate } from "node:timers/promises"
import { patch } from "../guards/patch.ts"
import { type Bug, bugs } from "./bugs.ts"
import { compile, load } from "./compile.ts"

const maxSeeds = 1000
const compiled = compile()
const sound = await load(compiled)
Error.stackTraceLimit = 0

const hunt = async ({ file, right, rule, wrong }: Bug, folder: string): Promise<{ caught: boolean; text: string }> => {
  for (const part of ["src", "test"]) cpSync(join(compiled, part), join(folder, part), { recursive: true })
  const path = join(folder, "src", file.replace(/\.ts$/, ".js"))
  writeFileSync(path, patch(readFileSync(path, "utf8"), right, wrong))
  const { simulate } = await load(folder)
  for (let seed = 1; seed <= maxSeeds; seed++) {
    const violation = simulate(seed).violations.find((found) => found.rule === rule)
    if (violation !== undefined && sound.simulate(seed).violations.length === 0) {
      return { caught: true, text: `seed ${seed}, ${rule}: ${violation.text}` }
    }
    await setImmediate()
  }
  return { caught: false, text: `${maxSeeds} seeds did not break the rule "${rule}"` }
}

let count = 0
for (const [index, bug] of bugs.entries()) {
  const { caught, text } = await hunt(bug, join(compiled, `bug-${index}`))
  console.log(`${caught ? "Caught" : "MISSED"}: a client that ${bug.name}.\n  ${text}`)
  if (caught) count++
}
console.log(`${count} of ${bugs.length} planted bugs were caught.`)
process.exit(count === bugs.length ? 0 : 1)
