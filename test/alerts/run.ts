// `npm run test:alerts`: gives a real exposition and the rules of docs/alerts.md to promtool, on the PATH or in $PROMTOOL.
import { Effect } from "effect"
import { spawnSync } from "node:child_process"
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { minutes, scrape, troubleAt } from "./scenario.ts"

const folder = mkdtempSync(join(tmpdir(), "effect-rocketmq-alerts-"))
process.on("exit", () => rmSync(folder, { recursive: true }))

const promtool = (args: ReadonlyArray<string>, input = ""): { status: number | null; output: string } => {
  const ended = spawnSync(process.env.PROMTOOL ?? "promtool", args, { cwd: folder, input, encoding: "utf8" })
  if (ended.error) throw new Error(`Cannot run promtool. Install Prometheus, or set PROMTOOL: ${ended.error.message}`)
  return { status: ended.status, output: (ended.stdout + ended.stderr).trim() }
}

const expectOk = (what: string, { output, status }: ReturnType<typeof promtool>): void => {
  console.log(`${status === 0 ? "ok  " : "FAIL"}  ${what}${status === 0 ? "" : `\n${output}`}`)
  if (status !== 0) process.exitCode = 1
}

const [, rules = ""] =
  /^```yaml\n(.*?)^```/ms.exec(readFileSync(new URL("../../docs/alerts.md", import.meta.url), "utf8")) ?? []
writeFileSync(join(folder, "rules.yml"), rules)
expectOk("the rules", promtool(["check", "rules", "rules.yml"]))

const scrapes = await Effect.runPromise(scrape)
// Dashboards depend on this name, so it is the one piece of advice that is not taken. Advice ends promtool with 3.
const keptName = `rocketmq_send_latency_milliseconds use base unit "seconds" instead of "milliseconds"`
const lint = promtool(["check", "metrics"], scrapes.at(-1))
expectOk("the exposition", lint.status === 3 && lint.output === keptName ? { ...lint, status: 0 } : lint)

// Each series' value at each minute, or a gap.
const values = new Map<string, Array<string>>()
for (const [minute, text] of scrapes.entries()) {
  for (const [, series = "", value = ""] of text.matchAll(/^(rocketmq_.*) (\S+)$/gm)) {
    values.set(series, (values.get(series) ?? scrapes.map(() => "_")).with(minute, value))
  }
}

const firing: Record<string, { readonly at: number; readonly labels: ReadonlyArray<string> }> = {
  RocketMQLagGrowing: { at: minutes, labels: [`group="shipping",topic="orders"`] },
  RocketMQOldMessage: { at: minutes, labels: [`group="mailer",topic="mail"`, `group="shipping",topic="orders"`] },
  // One dead letter is enough, and the first of its process.
  RocketMQDeadLetters: { at: troubleAt + 1, labels: [`group="billing",topic="refunds"`] },
  RocketMQSendsFailing: { at: troubleAt + 7, labels: [`topic="audit"`] },
}

const expectFiring = (name: string, minute: number, labels: ReadonlyArray<string>) => ({
  expr: `count by (group, topic) (ALERTS{alertname="${name}",alertstate="firing"})`,
  eval_time: `${minute}m`,
  exp_samples: labels.map((set) => ({ labels: `{${set}}`, value: 1 })),
})

for (const [, name = ""] of rules.matchAll(/- alert: (\w+)/g)) {
  const expected = firing[name]
  if (expected === undefined) throw new Error(`No test fires ${name}.`)
  const test = {
    interval: "1m",
    input_series: [...values].map(([series, points]) => ({ series, values: points.join(" ") })),
    promql_expr_test: [expectFiring(name, troubleAt - 1, []), expectFiring(name, expected.at, expected.labels)],
  }
  // JSON is YAML.
  writeFileSync(join(folder, "test.yml"), JSON.stringify({ rule_files: ["rules.yml"], tests: [test] }))
  expectOk(`${name} is quiet, then fires`, promtool(["test", "rules", "test.yml"]))
}
