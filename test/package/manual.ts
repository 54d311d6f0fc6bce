// Types the manual's commands into a shell, page by page. Arguments: an empty folder, and a git repository of the package.
import { match, strictEqual } from "node:assert"
import { spawnSync } from "node:child_process"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { blocksOf, tutorialFiles } from "../project/docBlocks.ts"
import { commandsOf, expected } from "./scripts.ts"

const [folder = "", repository = ""] = process.argv.slice(2)

// `dev` gets its second terminal. If its port is taken the page stops, so that no command reaches someone's own cluster.
const prelude = `
npx() {
  [ "$*" = "effect-rocketmq dev" ] || { command npx "$@"; return; }
  : >dev.log
  node_modules/.bin/effect-rocketmq dev >dev.log &
  trap "kill $!; wait" EXIT
  until grep -q 9876 dev.log; do kill -0 $!; sleep 0.1; done
}
`

writeFileSync(join(folder, "package.json"), "{}")
writeFileSync(join(folder, "main.ts"), blocksOf("README.md")[0]!.code)
writeFileSync(join(folder, "billing.test.ts"), blocksOf("docs/testing.md")[0]!.code)
for (const [name, code] of tutorialFiles()) writeFileSync(join(folder, name), code)
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(ROCKETMQ|NAMESRV)_/.test(name)))

for (const [page, patterns] of Object.entries(expected)) {
  const script = commandsOf(page).map(({ code }) => code.replace("/path/to/effect-rocketmq", repository))
  const { status, stdout } = spawnSync("bash", ["-euo", "pipefail", "-c", prelude + script.join("")], {
    cwd: folder,
    env: { ...env, NO_COLOR: "1" },
    encoding: "utf8",
    stdio: ["ignore", "pipe", "inherit"],
    timeout: 300_000,
  })
  strictEqual(status, 0, `A command of ${page} failed, after:\n${stdout}`)
  for (const pattern of patterns) match(stdout, pattern)
  console.log(`${page}: ${script.length} blocks ran`)
}

// Some versions of Vitest crash on Node 20, and only when they print a failure.
const failing = `import { expect, it } from "@effect/vitest"\nit("fails", () => expect(1).toBe(2))\n`
writeFileSync(join(folder, "failing.test.ts"), failing)
const { stderr } = spawnSync("npx", ["vitest", "run", "failing"], {
  cwd: folder,
  env: { ...env, NO_COLOR: "1" },
  encoding: "utf8",
  timeout: 120_000,
})
match(stderr, /AssertionError: expected 1 to be 2/, `The guide's Vitest hid a failure:\n${stderr}`)
