import { describe, expect, test } from "vitest"
import * as Command from "../../src/model/Command.ts"
import { encodeFrame, type Frame, FrameDecoder, maxFrameSize } from "../../src/protocol/Frame.ts"
import { fromHex, toHex, vectors } from "../vectors/load.ts"

const feed = (...chunks: ReadonlyArray<Uint8Array>): Array<Frame> => {
  const decoder = new FrameDecoder()
  return chunks.flatMap((chunk) => decoder.push(chunk))
}

const jsonFrame = (header: string): Buffer => {
  const lengths = Buffer.alloc(8)
  lengths.writeInt32BE(header.length + 4, 0)
  lengths.writeInt32BE(header.length, 4)
  return Buffer.concat([lengths, Buffer.from(header)])
}

describe.each(vectors("frames"))("$name", ({ decoded, hex, kind }) => {
  const bytes = fromHex(hex)
  const { code, flag, language, opaque, version } = decoded
  // RocketMQ 5 reads an empty value as null.
  const extFields = Object.fromEntries(
    Object.entries<string | null>(decoded.extFields ?? {}).map(([key, value]) => [key, value ?? ""]),
  )
  const parts = { extFields, remark: decoded.remark ?? "", body: fromHex(decoded.body) }
  const frame = { code, flag, language, opaque, version, ...parts }

  test("decodes whole, split at every byte, and byte by byte", () => {
    expect(feed(bytes)).toEqual([frame])
    const twice = Buffer.concat([bytes, bytes])
    const expected = JSON.stringify(feed(twice))
    expect(feed(twice)).toEqual([frame, frame])
    for (let at = 0; at <= twice.length; at++) {
      const adjacent = [twice.subarray(0, at), twice.subarray(at)]
      expect(JSON.stringify(feed(...adjacent))).toBe(expected)
      expect(JSON.stringify(feed(...adjacent.map((chunk) => new Uint8Array(chunk))))).toBe(expected)
    }
    expect(feed(...[...twice].map((byte) => Uint8Array.of(byte)))).toEqual([frame, frame])
  })

  test("encodes to the same frame, but for the language", () => {
    const encoded = encodeFrame(frame, opaque, flag, kind)
    expect(feed(encoded)).toEqual([{ ...frame, language: "OTHER" }])
    if (kind === "json") return
    // The order of the fields is that of a Java HashMap.
    const [inWireOrder = frame] = feed(bytes)
    expect(toHex(encodeFrame(inWireOrder, opaque, flag).fill(0, 10, 11))).toBe(hex)
  })
})

test("a code past 16 bits gets the JSON header", () => {
  const bytes = encodeFrame(Command.make({ code: 200_050 }), 1, 0)
  expect([bytes[4], feed(bytes)[0]?.code]).toEqual([0, 200_050])
})

test("bare numbers and booleans in a JSON header are read as text", () => {
  expect(feed(jsonFrame(`{"code":1,"extFields":{"a":1,"b":true}}`))[0]?.extFields).toEqual({ a: "1", b: "true" })
})

test("a large body that came in adjacent chunks is not copied, and a small one keeps no large block alive", () => {
  const [small, large] = [100, 60_000].map((size) =>
    encodeFrame(Command.make({ code: 1, body: Buffer.alloc(size) }), 1, 0),
  )
  const block = Buffer.concat([small!, large!, small!])
  const frames = feed(block.subarray(0, 30_000), block.subarray(30_000))
  expect(frames.map(({ body }) => body.buffer === block.buffer)).toEqual([false, true, false])
})

test("the largest frame passes, and one byte more is refused", () => {
  const command = (size: number) => Command.make({ code: 1, body: Buffer.alloc(size - 29) })
  expect(feed(encodeFrame(command(maxFrameSize), 1, 0))[0]?.body.length).toBe(maxFrameSize - 29)
  expect(() => encodeFrame(command(maxFrameSize + 1), 1, 0)).toThrow("16 MiB")
})

test.each([
  ["an HTTP reply", Buffer.from("HTTP/1.1 400 Bad Request\r\n"), "HTTP server"],
  ["a TLS alert", fromHex("15030300020246"), "expects TLS"],
  ["a huge length, from its four bytes", fromHex("00fffffd"), "not RocketMQ"],
  ["a length with no room for a header", fromHex("00000003"), "not RocketMQ"],
  ["a header longer than its frame", fromHex("0000000401000010"), "past the end"],
  ["an unknown header kind", fromHex("0000000402000000"), "kind 2"],
  ["a negative remark length", fromHex(`0000001901000015${"00".repeat(13)}ffffffff00000000`), "past the end"],
  ["a header that is not an object", jsonFrame("7"), "not an object"],
  ["a code that is not a number", jsonFrame(`{"code":"1"}`), "wrong type"],
  ["a nested extField", jsonFrame(`{"code":1,"extFields":{"a":{}}}`), "not a string"],
  ["a header of megabytes", jsonFrame("[".repeat(2 << 20)), "1 MiB"],
])("refuses %s", (_, bytes, reason) => {
  expect(() => feed(bytes)).toThrow(reason)
})
