/** Guards against loss and disorder that no other test holds. `npm run test:guards` takes each out in turn. */
import { expect } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { Admin, type ClientOptions, Consumer, RemotingClient, Subscription } from "../../src/index.ts"
import { type FakeCluster, Requests, TestRocketMQ } from "../../src/testing/index.ts"
import { member, names, numbers, onFake, onSendBack, send, sendBacks, settle, texts, toQueue } from "./support.ts"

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

onFake("a commit whose reply was lost is not taken for an admin's reset", {}, function* (cluster) {
  const a = yield* member(names)
  yield* settle
  yield* cluster.intercept(Requests.CommitOffset, { ...onTopic, times: 1, lose: "reply" })
  for (const body of numbers(3)) yield* Effect.andThen(send(topic, [body]), settle)
  yield* TestClock.adjust("10 seconds")
  expect([texts(a.seen), yield* committed(cluster)]).toEqual([numbers(3), 3])
})

onFake("a hand-over waits for a message that is on its way back to the broker", {}, function* (cluster) {
  const a = yield* member({ ...names, handler: () => Effect.fail("no") })
  yield* cluster.intercept(Requests.Send, { ...onSendBack, delay: 500 })
  yield* Effect.andThen(send(topic, ["x"]), settle)
  const closing = yield* Effect.forkChild(a.close)
  yield* TestClock.adjust(600)
  yield* Fiber.join(closing)
  expect(yield* committed(cluster)).toBe(1)
})

const shortPage: ClientOptions["requestHook"] = (_, command, next) =>
  next(
    command.extFields.queueOffset === "32"
      ? { ...command, extFields: { ...command.extFields, maxMsgNums: "9" } }
      : command,
  )

onFake(
  "a short page leaves no gap before the one that was asked for ahead",
  { client: { requestHook: shortPage } },
  function* (cluster) {
    yield* send(topic, numbers(200), toQueue(topic))
    const a = yield* member(names)
    yield* cluster.caughtUp(group)
    expect(texts(a.handled)).toEqual(numbers(200))
  },
)

onFake("a slave that joined late does not make the group skip", { slaves: true }, function* (cluster) {
  const a = yield* member(names)
  yield* settle
  const reply = { nextBeginOffset: 2, minOffset: 2, maxOffset: 3, suggestWhichBrokerId: 0, body: [] }
  const late = yield* cluster.intercept(Requests.Pull, { ...onTopic, server: "broker-a-slave", code: 21, reply })
  yield* cluster.stopBroker("broker-a")
  for (const body of numbers(3)) yield* cluster.put({ topic, body })
  yield* TestClock.adjust("5 seconds")
  yield* cluster.startBroker("broker-a")
  yield* TestClock.adjust("5 seconds")
  expect([texts(a.handled), (yield* late.hits) > 0]).toEqual([numbers(3), true])
})

onFake("an offset that a broker lost as it restarted is committed again", { version: "4.9.3" }, function* (cluster) {
  yield* member(names)
  yield* Effect.andThen(send(topic, ["x"]), cluster.caughtUp(group))
  const lose = Requests.CommitOffset.encode({ consumerGroup: group, topic, queueId: 0, commitOffset: 0 })
  yield* RemotingClient.use(({ invoke }) => invoke(cluster.addresses["broker-a"] ?? "", lose, { timeout: 1000 }))
  yield* cluster.dropConnections()
  yield* TestClock.adjust("3 seconds")
  expect(yield* committed(cluster)).toBe(1)
})

onFake("no ordered handler starts after the broker has refused to renew the lock", {}, function* (cluster) {
  const a = yield* member({ ...names, ordered: true })
  yield* settle
  yield* cluster.intercept(Requests.LockQueues, { reply: { body: { lockOKMQSet: [] } } })
  yield* TestClock.adjust("11 seconds")
  yield* Effect.andThen(send(topic, ["x"]), settle)
  expect(a.seen).toEqual([])
})

onFake("a queue that comes back during its hand-over waits for its running handler", {}, function* () {
  const options = { ...names, ordered: true, handler: () => Effect.sleep("10 seconds") }
  const a = yield* member({ ...options, client: TestRocketMQ.layerClient({ instanceName: "b" }) })
  yield* Effect.andThen(send(topic, ["x"]), settle)
  const visitor = yield* member({ ...options, client: TestRocketMQ.layerClient({ instanceName: "a" }) })
  yield* settle
  expect(a.queues()).toEqual([])
  yield* visitor.close
  yield* TestClock.adjust("30 seconds")
  expect([a.queues().length, texts(a.seen)]).toEqual([1, ["x"]])
})

onFake("a queue that is added while a group from the latest is stopped is read whole", {}, function* (cluster) {
  yield* (yield* member({ ...names, from: "latest" })).close
  yield* cluster.createTopic(topic, { queues: 2 })
  yield* cluster.put({ topic, body: "x", ...toQueue(topic, 1)() })
  const a = yield* member({ ...names, from: "latest", client: TestRocketMQ.layerClient() })
  yield* settle
  expect(texts(a.handled)).toEqual(["x"])
})

onFake("a popped message is not acknowledged with the handle that an extension has replaced", {}, function* (cluster) {
  yield* cluster.intercept(Requests.ChangeInvisibility, { delayReply: 2000, times: 1 })
  const a = yield* member({ ...names, delivery: "pop", handler: () => Effect.sleep("16 seconds") })
  yield* send(topic, ["x"])
  yield* TestClock.adjust("2 minutes")
  expect(texts(a.seen)).toEqual(["x"])
  expect(yield* cluster.requests(Requests.AckBatch)).toHaveLength(1)
})

const gaps = { poppedAt: 0, all: [] as Array<number> }
const noteGap: ClientOptions["requestHook"] = (_, command, next) => {
  if (command.code === Requests.ChangeInvisibility.code) gaps.all.push(performance.now() - gaps.poppedAt)
  return Effect.tap(next(command), ({ body }) =>
    Effect.sync(() => command.code === Requests.Pop.code && body.length > 0 && (gaps.poppedAt = performance.now())),
  )
}

onFake(
  "a popped message is not hidden again in the millisecond of its pop",
  { client: { requestHook: noteGap } },
  function* () {
    yield* member({ ...names, delivery: "pop", handler: () => Consumer.retryAfter("1 hour") })
    for (const body of numbers(50)) {
      yield* send(topic, [body])
      while (gaps.all.length <= Number(body)) yield* settle
    }
    expect(Math.min(...gaps.all)).toBeGreaterThan(1)
  },
)

onFake("a handler that succeeds with a value that throws when it is looked at has succeeded", {}, function* (cluster) {
  const { proxy, revoke } = Proxy.revocable({}, {})
  revoke()
  const handler = ({ text }: { text: string }) => Effect.as(text === "0" ? Effect.void : Effect.yieldNow, [proxy])
  yield* Consumer.make({ group }, Subscription.make(topic, handler))
  yield* Effect.andThen(send(topic, numbers(4)), cluster.caughtUp(group))
  expect(yield* sendBacks).toEqual([])
})

const damage: ClientOptions["requestHook"] = (_, command, next) =>
  Effect.map(next(command), (reply) => {
    if (command.code !== Requests.Pull.code || command.extFields.topic !== topic) return reply
    return {
      ...reply,
      body: Buffer.from(Buffer.from(reply.body).toString("latin1").replace("1000 EUR", "9000 EUR"), "latin1"),
    }
  })

onFake(
  "a damaged body never gets a good checksum and a handler, even through a redrive",
  { client: { requestHook: damage } },
  function* (cluster) {
    const a = yield* member({ ...names, maxAttempts: 2 })
    yield* send(topic, ["1000 EUR"])
    yield* TestClock.adjust("20 seconds")
    const [dead] = yield* cluster.deadLetters(group)
    expect(dead?.systemProperties.__DEAD_LETTER_REASON).toBe("the body is damaged")
    expect(
      yield* Effect.provide(
        Admin.use(({ redrive }) => redrive(group)),
        Admin.layer,
      ),
    ).toBe(0)
    yield* TestClock.adjust("20 seconds")
    expect(a.seen).toEqual([])
  },
)
