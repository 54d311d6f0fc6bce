import { Effect, Result, Stream } from "effect"
import { expect, test } from "vitest"
import { splitLines } from "../../src/cli/lines.ts"
import { fromJson } from "../../src/cli/messages.ts"
import { parseTime } from "../../src/cli/time.ts"

const linesOf = (...chunks: Array<Uint8Array>) =>
  Effect.runPromise(Stream.runCollect(splitLines(Stream.fromIterable(chunks), 20)))

test("lines and their numbers do not depend on where the input is cut", async () => {
  const bytes = Buffer.from("\ufeffé一\r\n\r\n \t\n b \rc\n\nd")
  const expected = [
    { number: 1, text: "é一" },
    { number: 4, text: " b " },
    { number: 5, text: "c" },
    { number: 7, text: "d" },
  ]
  for (let cut = 1; cut < bytes.length; cut++) {
    expect(await linesOf(bytes.subarray(0, cut), bytes.subarray(cut))).toEqual(expected)
  }
  expect(await linesOf(...Array.from(bytes, (byte) => Uint8Array.of(byte)))).toEqual(expected)
})

test("a line without an end is refused as soon as it is too long", async () => {
  const endless = Stream.concat(Stream.make(Buffer.from("a\n")), Stream.forever(Stream.make(Buffer.from("xxx"))))
  const lines = await Effect.runPromise(Stream.runCollect(Stream.take(splitLines(endless, 20), 2)))
  expect(lines[1]).toEqual({ number: 2, fault: "it is longer than 20 bytes" })
})

test("other encodings are refused, not garbled", async () => {
  for (const bytes of [Buffer.from("café", "latin1"), Buffer.from("\ufeffa", "utf16le")]) {
    expect(await linesOf(bytes)).toEqual([{ number: 1, fault: expect.stringContaining("not UTF-8") }])
  }
})

test.for([
  ["{", "not a message"],
  ['{"body":{"id":1}}', "body"],
  ['{"body":"a","tags":"x"}', "tags"],
  ['{"body":"a!b","encoding":"base64"}', "not base64"],
  ['{"body":"a","deliverAt":"15m"}', "deliverAt"],
])("the line %s is refused", ([line = "", text = ""]) => {
  expect(Result.getOrThrow(Result.flip(fromJson(line, { topic: "t" })))).toContain(text)
})

test("a line's fields win over the flags, and null is as good as absent", () => {
  const base = { topic: "t", tag: "flag", keys: ["k"], properties: { a: "1", b: "1" } }
  const line = '{"body":"a","topic":"other","tag":"own","keys":null,"properties":{"b":"2"}}'
  expect(Result.getOrThrow(fromJson(line, base))).toEqual({
    ...base,
    body: "a",
    tag: "own",
    properties: { a: "1", b: "2" },
  })
})

test.for<[string, number | undefined]>([
  ["2026-05-17T09:30:00Z", Date.UTC(2026, 4, 17, 9, 30)],
  [" 2026-05-17t09:30:00.250+02:00 ", Date.UTC(2026, 4, 17, 7, 30, 0, 250)],
  ["2026-05-17 09:30 +0200", Date.UTC(2026, 4, 17, 7, 30)],
  ["2026-05-17 09:30", new Date(2026, 4, 17, 9, 30).getTime()],
  ["2026-05-17", new Date(2026, 4, 17).getTime()],
  ["1779010200000", 1779010200000],
  ["15m", 1e9 - 900_000],
  ["2 Hours ago", 1e9 - 7_200_000],
  ["500ms", undefined],
  ["15", undefined],
  ["01/02/2026", undefined],
  ["2026-02-30", undefined],
  ["2026-05-17 25:00", undefined],
])("the time %j", ([text, millis]) => {
  expect(parseTime(text, 1e9)?.getTime()).toBe(millis)
})
