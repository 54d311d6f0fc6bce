import { execFile } from "node:child_process"
import { fileURLToPath } from "node:url"
import { promisify } from "node:util"
import { expect, test } from "vitest"

test("the costliest input is read or refused within a heap of 256 MiB", { timeout: 180_000 }, async () => {
  const flags = ["--max-old-space-size=256", "--import", "tsx", fileURLToPath(new URL("costly.ts", import.meta.url))]
  const { stdout } = await promisify(execFile)(process.execPath, flags, { timeout: 170_000 })
  expect(JSON.parse(stdout)).toEqual({
    trickle: 4 << 20,
    trickleApart: 4 << 20,
    separators: 1,
    spaces: 1,
    escapes: 15 << 19,
    digits: "a body is not JSON at character 40",
    emptyObjects: "a body has more than 2000000 values",
    references: "a body's references form a cycle or expand too far",
    orderConf: 65_536,
  })
})
