/** RocketMQ's Java client, unchanged, on the listening fake that poses as its release. */
import { Effect, Exit, Scope } from "effect"
import { randomBytes } from "node:crypto"
import { afterAll, describe, inject, test } from "vitest"
import { FakeCluster } from "../../src/testing/index.ts"
import { startJavaPeer } from "./support/index.ts"

const version = inject("target").version === "5.5.1" ? "5.5.1" : "4.9.3"
const scope = Scope.makeUnsafe()
const run = <A, E>(effect: Effect.Effect<A, E, Scope.Scope>) => Effect.runPromise(Scope.provide(effect, scope))
const cluster = await run(FakeCluster.make({ version, brokers: 2, delayLevels: [200] }))
const java = await startJavaPeer({ version, nameServer: (await run(cluster.listen({ port: 0 }))).nameServers })

afterAll(async () => {
  await java.stop()
  await run(Scope.close(scope, Exit.void))
})

// A cold JVM on a busy machine can spend the whole 3 s of its first route lookup on loading classes.
await run(
  Effect.retry(
    Effect.tryPromise(() => java.send({ topic: "warm-up", body: "x" })),
    { times: 3 },
  ),
)

describe.concurrent("Java on the listening fake", () => {
  test("sends in each form, consumes all of it and commits", async ({ expect }) => {
    const topic = "forms"
    await java.createTopic(topic, 2)
    const singles = [
      { topic, body: randomBytes(100), tag: "标签", keys: ["k1", "k2"], properties: { mood: "🙂" }, flag: 7 },
      { topic, body: Buffer.from("later"), delayLevel: 1 },
      { topic, body: Buffer.alloc(10_000, "compressed") },
    ]
    const batch = ["b1", "b2"].map((text) => ({ topic, body: Buffer.from(text) }))
    const results = [...(await java.sendAll(singles)), ...(await java.sendBatch(batch))]
    const consumer = await java.consume({ group: topic, topic })
    const deliveries = await consumer.waitFor(results.length)

    const received = results.map((result) => deliveries.find((each) => each.messageId === result.messageId)!)
    expect(received.map((each) => each.body)).toEqual([...singles, ...batch].map((each) => each.body))
    expect(received[0]).toMatchObject({ ...singles[0], queue: results[0]!.queue, queueOffset: results[0]!.queueOffset })
    await run(cluster.caughtUp(topic))
    await consumer.stop()
  })

  test("creates a topic by sending, and shares it between two members", async ({ expect }) => {
    const topic = "created"
    const sent = await java.sendAll(Array.from({ length: 16 }, () => ({ topic, body: "x" })))
    const members = [await java.consume({ group: topic, topic }), await java.consume({ group: topic, topic })]
    const shares = () => Promise.all(members.map(async (member) => (await member.assignments()).length))
    // As on a real cluster, only the brokers that a send reached have the topic, with 4 queues each.
    const share = 2 * new Set(sent.map(({ queue }) => queue.brokerName)).size
    await expect.poll(shares, { timeout: 60_000 }).toEqual([share, share])
    await run(cluster.caughtUp(topic))
    expect(new Set(members.flatMap((member) => member.deliveries.map((each) => each.messageId))).size).toBe(16)
  })

  test.for([false, true])("retries and then dead-letters (orderly: %s)", async (orderly, { expect }) => {
    const topic = `failing-${orderly}`
    await java.createTopic(topic, 1)
    await java.sendAll(["1", "2"].map((n) => ({ topic, body: n, properties: { n } })))
    const consumer = await java.consume({
      group: topic,
      topic,
      sql: "n > 1",
      orderly,
      failFirst: 9,
      maxReconsumeTimes: 1,
    })
    await expect.poll(() => run(cluster.deadLetters(topic)), { timeout: 60_000 }).toMatchObject([{ text: "2" }])
    expect(await consumer.waitFor(2)).toMatchObject([0, 1].map((reconsumeTimes) => ({ text: "2", reconsumeTimes })))
  })

  test("gets the reply to a request", async ({ expect }) => {
    const topic = "asked"
    await java.createTopic(topic, 1)
    await java.consume({ group: topic, topic, replyPrefix: "re: " })
    expect((await java.request({ topic, body: "ping" })).text).toBe("re: ping")
  })
})
