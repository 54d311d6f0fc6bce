import { expect, test } from "vitest"
import { javaHash } from "../../src/protocol/hash.ts"
import { parseTags } from "../../src/protocol/Tags.ts"
import { vectors } from "../vectors/load.ts"

test.each(vectors("hashes", "tags"))("$name", ({ expression, hashCodes = [], tags = [] }) => {
  expect(parseTags(expression).toSorted()).toEqual(tags.toSorted())
  expect(tags.map(javaHash)).toEqual(hashCodes)
})

test.each(vectors("hashes", "shardingKey"))("$name", ({ hashCode, key }) => {
  expect(javaHash(key)).toBe(hashCode)
})
