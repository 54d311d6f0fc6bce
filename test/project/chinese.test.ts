import { expect, test } from "vitest"
import { fencesOf } from "./docBlocks.ts"
import { read } from "./files.ts"

const [english, chinese] = ["README.md", "README.zh-CN.md"]

test("the Chinese README has the code of the English one, which CI compiles and runs", () => {
  const codeOf = (page: string) => fencesOf(page).map(({ code }) => code.replaceAll(/ *(#|\/\/) .*/g, ""))
  expect(codeOf(english).length).toBeGreaterThan(2)
  expect(codeOf(chinese)).toEqual(codeOf(english))
})

test("each of its sections has the same figures and links", () => {
  const factsOf = (page: string) =>
    read(page)
      .replaceAll(/\[[^\]]*\]\(README.*?\)/g, "")
      .split(/^## /m)
      .map((section) => (section.match(/\]\(.*?\)|\d+(?:[.,]\d+)*/g) ?? []).toSorted())
  expect(factsOf(chinese)).toEqual(factsOf(english))
})
