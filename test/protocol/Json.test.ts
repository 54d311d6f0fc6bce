import { expect, test } from "vitest"
import * as Command from "../../src/model/Command.ts"
import * as Json from "../../src/protocol/Json.ts"
import type { Request } from "../../src/protocol/Request.ts"
import { ResetConsumerOffsets } from "../../src/protocol/requests/callbacks.ts"
import { Requests } from "../../src/testing/index.ts"
import { vectors } from "../vectors/load.ts"

/** In the vectors' form: tables as lists, sets in any order, and numbers as text. */
const plain = (value: unknown): unknown => {
  if (value instanceof Map) return plain([...value].map(([key, item]) => ({ key, value: item })))
  if (Array.isArray(value)) return value.map(plain).toSorted((a, b) => (JSON.stringify(a) < JSON.stringify(b) ? -1 : 1))
  if (typeof value !== "object" || value === null) return String(value)
  const entries = Object.entries(value).toSorted(([a], [b]) => (a < b ? -1 : 1))
  return Object.fromEntries(entries.map(([key, item]) => [key, plain(item)]))
}

const requests = [...Object.values(Requests), ResetConsumerOffsets] as Array<Request<never, never>>
const extFields = { topic: "t", group: "g", timestamp: "0", isForce: "true" }

test.each(vectors("bodies"))("$name", ({ code, decoded, kind, text }) => {
  const parsed = Json.parse(text)
  // `decoded` has the Java field's name.
  expect(plain(Json.parse(text.replace("withoutSub", "isWithoutSub")))).toEqual(plain(decoded))
  expect(Json.parse(Json.stringify(parsed))).toEqual(parsed)

  const request = requests.find((candidate) => candidate.code === code)!
  const command = Command.make({ code, extFields, body: Buffer.from(text) })
  const { body } = (kind === "reply" ? request.decodeReply(command) : request.decode(command)) as { body: unknown }
  expect(plain(decoded)).toMatchObject(plain(body) as object)
})

test("an integer past 2^53 stays exact, both ways", () => {
  expect(Json.parse(`[9007199254740993,-1,1.5e2]`)).toEqual([9007199254740993n, -1, 150])
  expect(Json.stringify({ a: 9007199254740993n, b: undefined })).toBe(`{"a":9007199254740993}`)
})

test("a reference gives the object that it names, and one that leads nowhere stays", () => {
  const text = String.raw`{"a.b":[{"x":1}],"c":{"$ref":"$.a\\.b[0]"},"d":[{"$ref":"$.constructor"}]}`
  expect(Json.parse(text)).toEqual({ "a.b": [{ x: 1 }], c: { x: 1 }, d: [{ $ref: "$.constructor" }] })
})

test("a key named __proto__ is only a key", () => {
  const parsed = Json.parse(`{"a":{"admin":true},"__proto__":{"$ref":"$.a"}}`)
  expect(Object.getPrototypeOf(parsed)).toBe(Object.prototype)
  expect(Object.keys(parsed as object)).toEqual(["a", "__proto__"])
})

const doubling = Array.from({ length: 50 }, (_, level) => `[{"$ref":"$[${level}]"},{"$ref":"$[${level}]"}]`)

test.each([
  ["nothing", "", "not JSON"],
  ["an open string", `"a\\`, "not JSON"],
  ["text after the end", "{} {}", "not JSON"],
  ["deep nesting", "[".repeat(100_000), "nested"],
  ["a reference to its own parent", `{"a":{"b":{"$ref":"$.a"}}}`, "cycle"],
  ["references that double at each step", `[[1],${doubling.join()}]`, "expand"],
])("refuses %s", (_, text, reason) => {
  expect(() => Json.parse(text)).toThrow(reason)
})
