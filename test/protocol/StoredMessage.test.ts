import { DateTime, Effect } from "effect"
import { createHash } from "node:crypto"
import { expect, test } from "vitest"
import * as Address from "../../src/model/address.ts"
import { decodeBatch, encodeBatch } from "../../src/protocol/Batch.ts"
import { decodeHost, decodeOffsetId, encodeHost, encodeOffsetId } from "../../src/protocol/OffsetId.ts"
import { decodeProperties, encodeProperties } from "../../src/protocol/Properties.ts"
import { toReceived } from "../../src/protocol/Received.ts"
import { bodyCrc, decodeStored, encodeStored, storedSize } from "../../src/protocol/StoredMessage.ts"
import { SysFlag } from "../../src/protocol/SysFlag.ts"
import { fromHex, toHex, vectors } from "../vectors/load.ts"

const origin = { brokerName: "broker-a", unwrap: (name: string) => name }
const stored = vectors("messages", "stored")
const pastSafe = stored.filter(({ name }) => name.includes("2^53"))
const sample = decodeStored(fromHex(stored[0]?.hex))[0]!

test.each(stored.filter((vector) => !pastSafe.includes(vector)))("stored: $name", async ({ hex, messages }) => {
  const decoded = decodeStored(fromHex(hex))
  expect(decoded).toHaveLength(messages.length)
  for (const [index, message] of decoded.entries()) {
    const received = await Effect.runPromise(toReceived(message, origin))
    const { body, bodySha256, msgId, ...expected } = messages[index]
    expect({
      topic: message.topic,
      queueId: received.queue.queueId,
      queueOffset: String(received.queueOffset),
      commitLogOffset: String(message.commitLogOffset),
      storeSize: storedSize(message),
      bodyCRC: message.bodyCrc,
      flag: received.flag,
      sysFlag: message.sysFlag,
      bornTimestamp: String(DateTime.toEpochMillis(received.bornAt)),
      bornHost: Address.split(decodeHost(message.bornHost)),
      storeTimestamp: String(DateTime.toEpochMillis(received.storedAt)),
      storeHost: Address.split(decodeHost(message.storeHost)),
      reconsumeTimes: received.attempt - 1,
      preparedTransactionOffset: String(message.preparedOffset),
      offsetMsgId: received.offsetMessageId,
      properties: { ...received.properties, ...received.systemProperties },
      bodyLength: received.body.length,
    }).toEqual(expected)
    expect(received.messageId).toBe(msgId)
    expect(received.topic).toBe(expected.properties.RETRY_TOPIC ?? expected.topic)
    if (bodySha256 === undefined) expect(toHex(received.body)).toBe(body)
    else expect(createHash("sha256").update(received.body).digest("hex")).toBe(bodySha256)
  }
  expect(toHex(encodeStored(decoded))).toBe(hex)
})

test.each(pastSafe)("a queue offset is refused, and log offsets stay exact: $name", ({ hex, messages: [expected] }) => {
  expect(() => decodeStored(fromHex(hex))).toThrow("2^53")
  const [message] = decodeStored(fromHex(hex).fill(0, 20, 28))
  expect(message?.commitLogOffset).toBe(BigInt(expected.commitLogOffset))
  expect(message?.preparedOffset).toBe(BigInt(expected.preparedTransactionOffset))
})

test("a stored message that is cut anywhere is refused", () => {
  const bytes = encodeStored([sample])
  for (let end = 1; end < bytes.length; end++) expect(() => decodeStored(bytes.subarray(0, end))).toThrow("the end")
})

test("a wrong checksum harms only its own message", async () => {
  const messages = decodeStored(encodeStored([{ ...sample, bodyCrc: 1 }, sample]))
  const outcomes = messages.map((message) =>
    Effect.match(toReceived(message, origin), { onFailure: (error) => error.message, onSuccess: ({ text }) => text }),
  )
  expect(await Effect.runPromise(Effect.all(outcomes))).toEqual([expect.stringContaining("checksum"), "hello"])
})

test("a batch that is stored as one message is unwrapped", () => {
  const body = encodeBatch(["a", "b"].map((text) => ({ flag: 0, body: Buffer.from(text), properties: "" })))
  const outer = { ...sample, queueOffset: 7, sysFlag: SysFlag.NeedsUnwrap, body, bodyCrc: bodyCrc(body) }
  const items = decodeStored(encodeStored([outer])).map((item) => `${item.queueOffset} ${item.body.toString()}`)
  expect(items).toEqual(["7 a", "8 b"])
})

test.each(vectors("messages", "batch"))("batch: $name", ({ hex, messages }) => {
  const items = decodeBatch(fromHex(hex))
  expect(
    items.map(({ body, flag, properties }) => ({ flag, body: toHex(body), properties: decodeProperties(properties) })),
  ).toEqual(messages)
  expect(toHex(encodeBatch(items))).toBe(hex)
})

test.each(vectors("messages", "encodeProperties", "decodeProperties"))("$name", ({ decoded, properties, text }) => {
  expect(Object.entries(decodeProperties(text)).toSorted()).toEqual(Object.entries(decoded).toSorted())
  if (properties === undefined) return
  const pairs = (encoded: string) => encoded.split("\x02").filter(Boolean).toSorted()
  expect(pairs(encodeProperties(properties))).toEqual(pairs(text))
})

test.each(vectors("hashes", "offsetId"))("$name", ({ host, id, name, offset, port }) => {
  expect(decodeOffsetId(id)).toEqual({ address: Address.join({ host, port }), commitLogOffset: BigInt(offset) })
  for (const form of [host, name.replace("offset id ", "")]) {
    expect(encodeOffsetId(encodeHost(Address.join({ host: form, port })), BigInt(offset))).toBe(id)
  }
})

test("neighbours keep their own hosts, topics, queues and times", () => {
  const changes = [
    {},
    { bornHost: encodeHost("10.0.0.1:1"), bornTimestamp: 1 },
    { bornHost: encodeHost("10.0.0.1:2"), storeHost: encodeHost("10.0.0.2:1"), storeTimestamp: 2 },
    { topic: "ab", queueId: 7 },
    { topic: "ac", queueId: 7 },
    { topic: "Ã©", queueId: 7 },
    { topic: "é", queueId: 7 },
    { topic: "é", queueId: 8 },
  ]
  const messages = changes.map((change) => ({ ...sample, ...change }))
  const decoded = decodeStored(encodeStored(messages))
  expect(decoded).toEqual(messages)
  const shared = { ...origin }
  const received = decoded.map((message) => Effect.runSync(toReceived(message, shared)))
  expect(
    received.map(({ bornAt, queue, storedAt }) => [
      queue.topic,
      queue.queueId,
      ...[bornAt, storedAt].map(DateTime.toEpochMillis),
    ]),
  ).toEqual(messages.map((message) => [message.topic, message.queueId, message.bornTimestamp, message.storeTimestamp]))
})
