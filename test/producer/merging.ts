import { assert } from "@effect/vitest"
import { Effect, Result } from "effect"
import { Producer, type ReceivedMessage } from "effect-rocketmq"
import { mix } from "./support.ts"

/** Sends one mix at once, checks that consumers see just what was sent, and gives what they saw. */
export const sendMix = Effect.fnUntraced(function* <E, R>(
  topic: string,
  options: { readonly merge: boolean; readonly seed: number; readonly count: number; readonly lacksCluster?: boolean },
  read: (count: number) => Effect.Effect<ReadonlyArray<ReceivedMessage>, E, R>,
) {
  const messages = yield* mix(topic, options.count, options.seed)
  const producer = yield* Producer.make({ group: `mix-${options.merge}`, merge: options.merge })
  const results = yield* Effect.forEach(messages, (message) => Effect.result(producer.send(message)), {
    concurrency: "unbounded",
  })
  const received = yield* read(results.filter(Result.isSuccess).length)
  const byIndex = new Map(received.map((message) => [Number(message.properties.n), message]))
  assert.strictEqual(byIndex.size, received.length)
  const lastOffset = new Map<string, number>()

  return messages.map((sent, n) => {
    const result = results[n]!
    const got = byIndex.get(n)
    assert.strictEqual(Result.isFailure(result), sent.body === "" || sent.keys?.[0] === "two words")
    if (Result.isFailure(result)) {
      assert.isUndefined(got)
      return result.failure._tag
    }
    const { body, flag, keys, orderKey, properties, tag } = got!
    const view = { body: Buffer.from(body).toString("hex"), flag, keys, orderKey, properties: { ...properties }, tag }
    assert.deepStrictEqual(view, {
      body: Buffer.from(sent.body).toString("hex"),
      flag: sent.flag ?? 0,
      keys: sent.keys ?? [],
      orderKey: sent.orderKey,
      properties: sent.properties!,
      tag: sent.tag,
    })
    assert.strictEqual(got!.messageId, result.success.messageId)
    if (!options.lacksCluster) assert.strictEqual(got!.systemProperties.CLUSTER, "DefaultCluster")
    assert.deepStrictEqual(got!.queue, result.success.queue)
    if (sent.delayLevel === undefined) {
      assert.strictEqual(got!.queueOffset, result.success.queueOffset)
      assert.strictEqual(got!.offsetMessageId, result.success.offsetMessageId)
    } else {
      assert.strictEqual(got!.systemProperties.REAL_TOPIC, topic, "it went through the broker's delay")
    }
    if (orderKey !== undefined) {
      assert.isAbove(got!.queueOffset, lastOffset.get(orderKey) ?? -1)
      lastOffset.set(orderKey, got!.queueOffset)
    }
    return view
  })
}, Effect.scoped)
