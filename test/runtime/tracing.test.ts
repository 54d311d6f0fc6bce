import { expect, test } from "vitest"
import { fromTraceParent, toTraceParent } from "../../src/runtime/tracing.ts"

const [trace, span] = ["1f".repeat(16), "2e".repeat(8)]

test.each([`00-${trace}-${span}-01`, `00-${trace}-${span}-00`])("%s comes back as it was", (text) => {
  expect(toTraceParent(fromTraceParent(text)!)).toBe(text)
})

test.each([undefined, "", `00-${trace}-01`, `00-${"0".repeat(32)}-${span}-01`])("%s names no parent", (text) => {
  expect(fromTraceParent(text)).toBeUndefined()
})
