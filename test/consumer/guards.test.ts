/** Guards against loss and disorder that no other test holds. `npm run test:guards` takes each out in turn. */
import { expect } from "@effect/vitest"
import { Effect } from "effect"
import { TestClock } from "effect/testing"
import { RemotingClient } from "../../src/index.ts"
import { type FakeCluster, Requests } from "../../src/testing/index.ts"
import { member, names, numbers, onFake, send, settle, texts } from "./support.ts"

const { group, topic } = names
const committed = (cluster: FakeCluster["Service"]) =>
  Effect.map(cluster.offsets(group), (all) => all.find(({ queue }) => queue.topic === topic)?.committed)
const onTopic = { when: (input: { topic: string }) => input.topic === topic }

onFake("no ordered handler starts between a lost connection and the lock's renewal", {}, function* (cluster) {
  const a = yield* member({ ...names, ordered: true, handler: () => Effect.sleep(1000) })
  yield* send(topic, numbers(3), () => ({ orderKey: "k" }))
  yield* settle
  const silence = yield* cluster.intercept(Requests.LockQueues, { lose: "request" })
  yield* cluster.dropConnections({ server: "broker-a" })
  yield* TestClock.adjust("10 seconds")
  expect(texts(a.seen)).toEqual(["0"])
  yield* silence.remove
  yield* TestClock.adjust("10 seconds")
  expect(texts(a.handled)).toEqual(numbers(3))
})

onFake("a queue whose last offset was not saved is not unlocked", {}, function* (cluster) {
  const a = yield* member({ ...names, ordered: true })
  yield* settle
  yield* cluster.intercept(Requests.CommitOffset, { ...onTopic, code: 1 })
  yield* send(topic, ["x"])
  yield* settle
  yield* a.close
  const unlocked = (yield* cluster.requests(Requests.UnlockQueues)).flatMap(({ input }) => input.body.mqSet)
  expect([texts(a.handled), unlocked.map((queue) => queue.topic)]).toEqual([["x"], [`%RETRY%${group}`]])
})

onFake(
  "a commit whose reply was lost is not taken for one that changed nothing",
  { version: "4.9.3" },
  function* (cluster) {
    const a = yield* member(names)
    yield* settle
    // The broker then holds 1, while the member goes back to 0, which is what it last heard acknowledged.
    yield* cluster.intercept(Requests.CommitOffset, { ...onTopic, times: 1, lose: "reply" })
    yield* send(topic, ["x"])
    yield* settle
    yield* a.consumer.pause
    const reset = Requests.ResetGroup.encode({ group, topic, timestamp: 0, isForce: true })
    yield* RemotingClient.use(({ invoke }) => invoke(cluster.addresses["broker-a"] ?? "", reset, { timeout: 1000 }))
    yield* TestClock.adjust("6 seconds")
    expect(yield* committed(cluster)).toBe(0)
  },
)
