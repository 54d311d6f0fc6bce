// `npm run test:planted`: breaks a compiled copy of the client in one way at a time, and expects the checker to notice.
import { cpSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { setImmediate } from "node:timers/promises"
import type { Violation } from "./check.ts"
import { compile, load } from "./compile.ts"

interface Bug {
  readonly name: string
  readonly file: string
  /** Text that the compiled file has exactly once. */
  readonly right: string
  readonly wrong: string
  readonly rule: Violation["rule"]
}

const bugs: ReadonlyArray<Bug> = [
  {
    name: "commits what is pulled, handled or not",
    file: "consumer/pull/Backlog.js",
    right: "this.#head === undefined ? this.next : this.#head.stored.queueOffset",
    wrong: "this.next",
    rule: "early commit",
  },
  {
    name: "unlocks a queue under a running handler",
    file: "consumer/pull/OwnedQueue.js",
    right: "member.settings.ordered ? drained :",
    wrong: "member.settings.ordered ? Effect.void :",
    rule: "handled at once",
  },
  {
    name: "drops a failed message that the broker did not take back",
    file: "consumer/pull/Retries.js",
    right: "sendingBack.failed(error);",
    wrong: "return undefined;",
    rule: "never handled",
  },
  {
    name: "lets a key's later sends pass one that waits for its retry",
    file: "producer/Outbox.js",
    right: 'while (messages.at(0)?.state === "Done")',
    wrong:
      'if (messages.at(0)?.state === "Held") messages.push(messages.shift()); while (messages.at(0)?.state === "Done")',
    rule: "stored out of order",
  },
  {
    name: "says that a send was not stored when only its reply was lost",
    file: "producer/Retrier.js",
    right: "message.mayBeStored ||= mayHaveStored(cause);",
    wrong: "",
    rule: "stored after all",
  },
]

const maxSeeds = 1000
const compiled = compile()
const sound = await load(compiled)
Error.stackTraceLimit = 0

const hunt = async ({ file, right, rule, wrong }: Bug, folder: string): Promise<{ caught: boolean; text: string }> => {
  for (const part of ["src", "test"]) cpSync(join(compiled, part), join(folder, part), { recursive: true })
  const path = join(folder, "src", file)
  const parts = readFileSync(path, "utf8").split(right)
  if (parts.length !== 2)
    return { caught: false, text: `its patch matches ${file} ${parts.length - 1} times, not once` }
  writeFileSync(path, parts.join(wrong))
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
