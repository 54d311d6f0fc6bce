import { Effect, Result, Schema } from "effect"
import assert from "node:assert/strict"
import { describe, test } from "vitest"
import { toRoute } from "../../src/cluster/Route.ts"
import * as Command from "../../src/model/Command.ts"
import { decodeBatch, encodeBatch } from "../../src/protocol/Batch.ts"
import { encodeFrame, FrameDecoder } from "../../src/protocol/Frame.ts"
import * as Json from "../../src/protocol/Json.ts"
import { Malformed } from "../../src/protocol/Malformed.ts"
import { decodeProperties, encodeProperties } from "../../src/protocol/Properties.ts"
import { toReceived } from "../../src/protocol/Received.ts"
import type { Request } from "../../src/protocol/Request.ts"
import { bodyCrc, decodeStored, encodeStored } from "../../src/protocol/StoredMessage.ts"
import { Requests } from "../../src/testing/index.ts"
import { fromHex, vectors } from "../vectors/load.ts"
import { type Dice, forSeeds } from "./dice.ts"

const feed = (chunks: ReadonlyArray<Buffer>) => {
  const decoder = new FrameDecoder()
  // Some chunks lie side by side in memory, as a socket's do, and some apart.
  return chunks.flatMap((chunk) => decoder.push(chunk.length % 3 === 0 ? new Uint8Array(chunk) : chunk))
}

/** What a decoder gives, or undefined if it refuses. A TypeError or RangeError would be a hole in its checks. */
const orRefused = <A>(decode: () => A): A | undefined => {
  const result = Result.try(decode)
  if (Result.isSuccess(result)) return result.success
  const error = result.failure
  if (error instanceof Malformed || error instanceof SyntaxError || Schema.isSchemaError(error)) return undefined
  throw error
}

const record = (dice: Dice, prefix = "") => Object.fromEntries(dice.list(5, () => [prefix + dice.text(), dice.text()]))

const jsonValue = (dice: Dice, depth: number): unknown =>
  dice.pick([
    dice.text,
    dice.int32,
    () => dice.int32() / 7,
    () => dice.pick([true, false, null]),
    () => dice.list(depth, () => jsonValue(dice, depth - 1)),
    () => Object.fromEntries(dice.list(depth, () => [dice.text(), jsonValue(dice, depth - 1)])),
  ])()

describe("what is encoded decodes to itself", () => {
  test("frames, however they are split", () =>
    forSeeds(1000, (dice) => {
      const frames = dice.list(4, () => ({
        ...Command.make({
          code: dice.below(60_000),
          extFields: record(dice, "k"),
          remark: dice.text(),
          body: dice.bytes(99),
        }),
        opaque: dice.int32(),
        flag: dice.below(4),
        language: "OTHER",
      }))
      const encoded = frames.map((frame) => encodeFrame(frame, frame.opaque, frame.flag, dice.pick(["binary", "json"])))
      assert.deepEqual(feed(dice.split(Buffer.concat(encoded))), frames)
    }))

  test("properties, batches and stored messages", () =>
    forSeeds(1000, (dice) => {
      const properties = record(dice)
      assert.deepEqual(decodeProperties(encodeProperties(properties)), properties)
      const items = dice.list(3, () => ({
        flag: dice.int32(),
        body: dice.bytes(99),
        properties: encodeProperties(record(dice)),
      }))
      assert.deepEqual(decodeBatch(encodeBatch(items)), items)
      const messages = items.map((item) => {
        const { sysFlag, bornHost, storeHost } = dice.pick(samples)
        const offsets = { queueOffset: dice.below(2 ** 53), commitLogOffset: BigInt(dice.int32()) << 32n }
        return {
          ...samples[0]!,
          ...item,
          ...offsets,
          sysFlag,
          bornHost,
          storeHost,
          topic: dice.text().repeat(dice.below(40)),
        }
      })
      assert.deepEqual(
        decodeStored(encodeStored(messages)).map((message) => ({ ...message })),
        messages,
      )
    }))

  test("JSON, which agrees with JSON.parse", () =>
    forSeeds(2000, (dice) => {
      const value = jsonValue(dice, 4)
      assert.equal(Json.stringify(value), JSON.stringify(value))
      assert.deepEqual(Json.parse(JSON.stringify(value, null, dice.below(3))), value)
    }))
})

const stored = vectors("messages", "stored").map(({ hex }) => fromHex(hex))
const samples = stored.flatMap((bytes) => orRefused(() => decodeStored(bytes)) ?? [])

describe("damaged input is decoded or refused, and nothing else", () => {
  const frames = vectors("frames").map(({ hex }) => fromHex(hex))
  test("frames, with one outcome however they are split", () =>
    forSeeds(5000, (dice) => {
      const bytes = dice.damage(Buffer.concat([dice.pick(frames), dice.pick(frames)]))
      assert.deepEqual(
        orRefused(() => feed(dice.split(bytes))),
        orRefused(() => feed([bytes])),
      )
    }))

  test("stored messages and their compressed bodies", () =>
    forSeeds(2000, async (dice) => {
      const sample = dice.pick(samples)
      const body = dice.damage(Buffer.from(sample.body))
      const sysFlag = sample.sysFlag | dice.pick([0, 0, 0x40])
      const bytes = dice.below(2)
        ? dice.damage(dice.pick(stored))
        : encodeStored([{ ...sample, sysFlag, body, bodyCrc: bodyCrc(body) }])
      for (const message of orRefused(() => decodeStored(bytes)) ?? []) {
        const read = Effect.map(
          toReceived(message, { brokerName: "b", unwrap: String }),
          (m) => m.text + m.offsetMessageId,
        )
        await Effect.runPromise(Effect.catchTag(read, "InvalidMessageError", () => Effect.void))
      }
    }))

  test("properties, as a plain split reads them", () =>
    forSeeds(5000, (dice) => {
      const text = dice.list(12, () => dice.pick(["\x01", "\x02", dice.token()])).join("")
      // oxlint-disable-next-line no-control-regex
      const pairs = text.split("\x02").flatMap((pair) => [/^([^\x01]+)\x01(.+)$/s.exec(pair)?.slice(1) ?? []])
      assert.deepEqual(decodeProperties(text), Object.fromEntries(pairs.filter(({ length }) => length > 0)))
    }))

  const bodies = vectors("bodies")
  const requests = Object.values(Requests) as Array<Request<unknown, unknown>>
  test("JSON bodies, through each request's Schema and into a route", () =>
    forSeeds(5000, (dice) => {
      const { code, kind, text } = dice.pick(bodies)
      const command = Command.make({ code, body: dice.damage(Buffer.from(text)) })
      const request = requests.find((candidate) => candidate.code === code)
      orRefused(() => Json.parse(command.body.toString()))
      orRefused(() => (kind === "reply" ? request?.decodeReply(command) : request?.decode(command)))
      orRefused(() => toRoute("t", Requests.GetRoute.decodeReply(command).body, String))
    }))
})
