// `npm run test:chaos -- MINUTES [VERSION]` and `npm run test:soak -- MINUTES [VERSION]`.
import { isIsolated, isolate, runAttached } from "../real/support/Network.ts"
import { prepare } from "../real/support/prepare.ts"
import { versions } from "../real/support/Target.ts"
import { isLate, type Recovery } from "../simulation/Probes.ts"
import { runRound } from "./round.ts"

const [script = "", kind, length = "5", wanted] = process.argv.slice(1)
const minutes = Number(length)
const version = versions.find((known) => known === wanted)
if ((kind !== "chaos" && kind !== "soak") || !(minutes >= 1) || version !== wanted) {
  console.error(`Give a length of 1 minute or more and, to run only one, a version: ${versions.join(" or ")}.`)
  process.exit(2)
}

if (!isIsolated) await prepare()
await isolate()

// A process each, so that each has a heap of its own.
if (version === undefined) {
  const runs = versions.map((one) => runAttached([process.execPath, "--import", "tsx", script, kind, length, one]))
  process.exit(Math.max(...(await Promise.all(runs))))
}

const seconds = (millis: number) => `${(millis / 1000).toFixed(1)} s`
const describe = (recovery: Recovery) =>
  Object.entries(recovery)
    .map(([name, millis]) => `${name} ${seconds(millis)}`)
    .join(", ")

const { growth, journal, recoveries, tally, violations } = await runRound({
  kind,
  version,
  minutes,
  isLate,
  onRecovery: (fault, recovery) => console.log(`${version}: after ${fault}: ${describe(recovery)}`),
})

const lines = [
  `\nRocketMQ ${version}, ${minutes} minutes of ${kind}: ${tally.faults} faults, ${tally.acknowledged} acknowledged sends, ` +
    `${tally.refused} refused or rolled back, ${tally.deliveries} deliveries, ${violations.length} violations.`,
  ...(growth === undefined ? [] : [growth]),
  "The longest time to resume after each fault healed:",
]
let isSlow = false
for (const name of new Set(recoveries.map(({ fault }) => fault))) {
  const own = recoveries.filter(({ fault }) => fault === name)
  const worst: Record<string, number> = {}
  for (const [what, millis] of own.flatMap(({ recovery }) => Object.entries(recovery))) {
    worst[what] = Math.max(worst[what] ?? 0, millis)
  }
  const late = isLate(worst)
  isSlow ||= late
  lines.push(`  ${name} (${own.length} times): ${describe(worst)}${late ? "  TOO SLOW" : ""}`)
}
if (violations.length > 0 || isSlow) {
  lines.push(...violations.slice(0, 20).map(({ rule, text }) => `${rule}: ${text}`), `The history is in ${journal}`)
}
console.log(lines.join("\n"))
process.exit(violations.length > 0 || isSlow ? 1 : 0)
