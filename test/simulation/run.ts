// `npm run test:simulation -- COUNT [FIRST_SEED]`. With a count of 1 it prints the seed's whole history.
import { setImmediate } from "node:timers/promises"
import { tally } from "./check.ts"
import { compile, load } from "./compile.ts"
import { show } from "./History.ts"

const [count = 1000, first = 1] = process.argv.slice(2).map(Number)
if (!Number.isInteger(count) || count < 1 || !Number.isInteger(first)) {
  console.error("Usage: npm run test:simulation -- COUNT [FIRST_SEED]")
  process.exit(2)
}

const { simulate } = await load(compile())
// Most of a run's errors are expected, and their stacks cost more than the rest of them.
if (count > 1) Error.stackTraceLimit = 0

const totals = new Map<string, number>()
let failed = 0
for (let seed = first; seed < first + count; seed++) {
  const { history, violations } = simulate(seed)
  for (const [name, value] of Object.entries(tally(history))) totals.set(name, (totals.get(name) ?? 0) + value)
  if (count === 1) for (const event of history.events) console.log(show(event))
  if (violations.length > 0) {
    failed++
    console.log(`Seed ${seed} fails. Replay it: npm run test:simulation -- 1 ${seed}`)
    for (const { rule, text } of violations.slice(0, count === 1 ? 50 : 2)) console.log(`  ${rule}: ${text}`)
  }
  if ((seed - first + 1) % 1000 === 0) console.log(`${seed - first + 1} seeds run, ${failed} failed`)
  await setImmediate()
}

const total = (name: string) => (totals.get(name) ?? 0).toLocaleString("en")
const { system, user } = process.cpuUsage()
console.log(
  `${count - failed} of ${count} seeds passed, in ${Math.round((user + system) / 1e6)} s of processor time: ` +
    `${total("faults")} faults, ${total("acknowledged")} acknowledged sends, ${total("refused")} refused or rolled back, ` +
    `${total("deliveries")} deliveries, ${total("deadLetters")} dead letters.`,
)
process.exit(failed > 0 ? 1 : 0)
