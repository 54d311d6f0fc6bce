import { randomBytes, randomUUID } from "node:crypto"
import { afterAll, describe, inject, test } from "vitest"
import { type JavaCompression, mqadmin, startJavaPeer } from "./index.ts"

const target = inject("target")
const java = await startJavaPeer(target)
afterAll(() => java.stop())

const newTopic = async () => {
  const topic = `peer-${randomUUID()}`
  await java.createTopic(topic, 2)
  return topic
}

describe.concurrent("the Java peer", () => {
  test("reads back what it sent", async ({ expect }) => {
    const topic = await newTopic()
    const compressions: Array<JavaCompression> = target.version === "4.9.3" ? ["ZLIB"] : ["ZLIB", "LZ4", "ZSTD"]
    const singles = [
      { topic, body: randomBytes(100), tag: "标签", keys: ["k1", "k2"], properties: { mood: "🙂" }, flag: 7 },
      { topic, body: Buffer.from("later"), delayLevel: 1 },
      ...compressions.map((compression) => ({ topic, body: Buffer.alloc(10_000, compression), compression })),
    ]
    const batch = ["b1", "b2"].map((text) => ({ topic, body: Buffer.from(text) }))
    const results = [...(await java.sendAll(singles)), ...(await java.sendBatch(batch))]
    const consumer = await java.consume({ group: topic, topic })
    const deliveries = await consumer.waitFor(results.length)

    const received = results.map((result) => deliveries.find((each) => each.messageId === result.messageId)!)
    expect(received.map((each) => each.body)).toEqual([...singles, ...batch].map((each) => each.body))
    expect(received[0]).toMatchObject({ ...singles[0], queue: results[0]!.queue, queueOffset: results[0]!.queueOffset })
    expect(new Set(received.slice(2, -2).map((each) => each.sysFlag)).size).toBe(compressions.length)
    await expect.poll(consumer.assignments, { timeout: 30_000 }).toHaveLength(4)
    await consumer.stop()
  })

  test.for([false, true])("retries a failed message (orderly: %s)", async (orderly, { expect }) => {
    const topic = await newTopic()
    const [, sent] = await java.sendAll(["skipped", "kept"].map((tag) => ({ topic, body: tag, tag, orderKey: "a" })))
    // "a".hashCode() is 97, so it takes the second of four queues.
    expect(sent!.queue).toEqual({ topic, brokerName: "broker-a", queueId: 1 })
    const consumer = await java.consume({ group: topic, topic, tags: "kept", orderly, failFirst: 1, delayMillis: 20 })
    const deliveries = await consumer.waitFor(2)
    expect(deliveries).toMatchObject([
      { text: "kept", reconsumeTimes: 0, failed: true },
      { text: "kept", reconsumeTimes: 1, failed: false },
    ])
    expect(deliveries[0]!.endedAt - deliveries[0]!.startedAt).toBeGreaterThan(19)
    await consumer.stop()
  })

  test("answers its own request", async ({ expect }) => {
    const topic = await newTopic()
    const replier = await java.consume({ group: topic, topic, replyPrefix: "re: " })
    expect((await java.request({ topic, body: "ping" })).text).toBe("re: ping")
    await replier.stop()
  })

  test("passes a Java exception on", async ({ expect }) => {
    await expect(java.send({ topic: "no spaces", body: "x" })).rejects.toThrow("illegal characters")
  })

  test("shares its cluster with mqadmin", async ({ expect }) => {
    expect(await mqadmin(target, "clusterList")).toMatch(/broker-a[^]*broker-b/)
  })
})
