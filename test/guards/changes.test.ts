import { expect, test } from "vitest"
import { read } from "../project/files.ts"
import { bugs } from "../simulation/bugs.ts"
import { changes } from "./changes.ts"
import { patch } from "./patch.ts"

// The commands that use them are too slow for CI, and would otherwise fall behind the source.
test.for([...changes, ...bugs])("the change that $name still fits the source", ({ file, right, wrong }) => {
  const source = read(`src/${file}`)
  expect(patch(source, right, wrong)).not.toBe(source)
})
