import { expect } from "@effect/vitest"
import { Effect } from "effect"
import { TestClock } from "effect/testing"
import { setImmediate } from "node:timers/promises"
import { Consumer, Subscription } from "../../../src/index.ts"
import { ResponseCode } from "../../../src/protocol/ResponseCode.ts"
import { Requests } from "../../../src/testing/index.ts"
import { collectGarbage } from "../../support/collectGarbage.ts"
import { member, names, numbers, onFake, send, settle, sorted, texts, toQueue } from "../support.ts"

const { group, topic } = names
const wide = { brokers: 2, topics: { [topic]: { queues: 100 } } }
const fill = (brokerName: string) => send(topic, numbers(100), (text) => toQueue(topic, Number(text), brokerName)())
const catchingUp = {
  server: "broker-a",
  when: (input: { topic: string; queueOffset: number }) => input.topic === topic && input.queueOffset === 0,
}

onFake("catches up on a few queues of a broker at first, and then on up to 32 at a time", wide, function* (cluster) {
  yield* fill("broker-a")
  const { hits } = yield* cluster.intercept(Requests.Pull, { ...catchingUp, delay: 100 })
  const { seen } = yield* member(names)
  const counts = [0]
  for (let turn = 0; turn < 8; turn++)
    counts.push(yield* Effect.tap(Effect.andThen(settle, hits), TestClock.adjust(100)))
  const atOnce = counts.slice(1).map((count, index) => count - counts[index]!)
  expect([atOnce[0]! <= 6, Math.max(...atOnce) > 16, sorted(texts(seen))]).toEqual([true, true, numbers(100)])
})

onFake("a slow broker holds up no other broker's queues", wide, function* (cluster) {
  yield* fill("broker-b")
  yield* cluster.intercept(Requests.Pull, { server: "broker-a", delay: 1000 })
  const { seen } = yield* member(names)
  yield* settle
  expect(seen).toHaveLength(100)
})

onFake("all queues turn to the slave after two timeouts at most", { ...wide, slaves: true }, function* (cluster) {
  yield* fill("broker-a")
  yield* cluster.intercept(Requests.Pull, { ...catchingUp, delay: 1000, code: ResponseCode.SystemError })
  const { seen } = yield* member(names)
  yield* TestClock.adjust(2500)
  expect(seen).toHaveLength(100)
})

onFake("keeps no handled message in memory while it waits for the next", {}, function* () {
  yield* send(topic, numbers(10), toQueue(topic))
  const bodies: Array<WeakRef<Uint8Array>> = []
  yield* Consumer.make(
    { group },
    Subscription.make(topic, ({ body }) => Effect.sync(() => bodies.push(new WeakRef(body)))),
  )
  yield* settle
  yield* Effect.promise(() => setImmediate())
  collectGarbage()
  expect(bodies.map((body) => body.deref())).toEqual(Array.from({ length: 10 }))
})
