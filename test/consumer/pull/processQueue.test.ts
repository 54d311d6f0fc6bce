import { expect } from "@effect/vitest"
import { Effect } from "effect"
import { TestClock } from "effect/testing"
import { ResponseCode } from "../../../src/protocol/ResponseCode.ts"
import { Requests } from "../../../src/testing/index.ts"
import { member, names, numbers, onFake, send, settle, texts, toQueue } from "../support.ts"

const { topic } = names
// After the page at 0, those at 32 and 64 are asked for together.
const at = (offset: number) => ({
  times: 1,
  when: (input: { topic: string; queueOffset: number }) => input.topic === topic && input.queueOffset === offset,
})
const movedTo = (nextBeginOffset: number) => ({
  code: ResponseCode.PullOffsetMoved,
  reply: { nextBeginOffset, minOffset: 0, maxOffset: 200, suggestWhichBrokerId: 0, body: [] },
})

onFake("asks for a second page while the first is on its way", {}, function* (cluster) {
  yield* send(topic, numbers(200), toQueue(topic))
  yield* cluster.intercept(Requests.Pull, { ...at(32), delay: 500 })
  const second = yield* cluster.intercept(Requests.Pull, at(64))
  const { seen } = yield* member(names)
  yield* settle
  expect([yield* second.hits, seen.length]).toEqual([1, 32])
  yield* TestClock.adjust(500)
  expect(texts(seen)).toEqual(numbers(200))
})

for (const [name, fault] of Object.entries({
  "the first page is refused": { ...at(32), code: ResponseCode.SystemBusy },
  "the second page is refused": { ...at(64), code: ResponseCode.SystemBusy },
  "the second page points elsewhere": { ...at(64), ...movedTo(150) },
})) {
  onFake(`misses and repeats nothing when ${name}`, {}, function* (cluster) {
    yield* send(topic, numbers(200), toQueue(topic))
    const { hits } = yield* cluster.intercept(Requests.Pull, fault)
    const { seen } = yield* member(names)
    yield* TestClock.adjust("5 seconds")
    expect([yield* hits, texts(seen)]).toEqual([1, numbers(200)])
  })
}

onFake("turns to the slave for a page that the master always refuses", { slaves: true }, function* (cluster) {
  yield* send(topic, numbers(200), toQueue(topic))
  yield* cluster.intercept(Requests.Pull, { when: at(32).when, server: "broker-a", code: ResponseCode.SystemError })
  const { seen } = yield* member(names)
  yield* TestClock.adjust("5 seconds")
  expect(texts(seen)).toEqual(numbers(200))
})

for (const offset of [32, 64]) {
  onFake(`obeys a reset that only the page at ${offset} tells of`, {}, function* (cluster) {
    yield* send(topic, numbers(200), toQueue(topic))
    yield* cluster.intercept(Requests.Pull, { ...at(offset), ...movedTo(190), remark: "OFFSET_RESET", delay: 100 })
    const { seen } = yield* member(names)
    yield* TestClock.adjust("5 seconds")
    expect(texts(seen)).toEqual([...numbers(offset), ...numbers(10, 190)])
  })
}

const twoQueues = { topics: { [topic]: { queues: 2 } } }

/** The queue of each call of a handler, once both queues have 100 messages waiting. */
const turns = Effect.fnUntraced(function* (handler: () => Effect.Effect<void>) {
  const { consumer, seen } = yield* member({ ...names, concurrency: 1, handler })
  yield* consumer.pause
  yield* send(topic, numbers(200), (text) => toQueue(topic, Number(text) % 2)())
  yield* settle
  yield* consumer.resume
  yield* TestClock.adjust("1 second")
  expect(seen).toHaveLength(200)
  return seen.map(({ queue }) => queue.queueId).join("")
})

onFake("queues take turns, a message each, at handlers that wait", twoQueues, function* () {
  expect(yield* turns(() => Effect.sleep(1))).toMatch(/^(01)+$|^(10)+$/)
})

onFake("a queue's turn is bounded at handlers that never wait", twoQueues, function* () {
  expect(yield* turns(() => Effect.void)).not.toMatch(/0{65}|1{65}/)
})

onFake("says from where to where it skipped when messages have expired", {}, function* (cluster, logs) {
  yield* send(topic, numbers(200), toQueue(topic))
  const { code, reply } = movedTo(150)
  yield* cluster.intercept(Requests.Pull, { ...at(0), code, reply: { ...reply, minOffset: 150 } })
  const { seen } = yield* member(names)
  yield* settle
  expect(texts(seen)).toEqual(numbers(50, 150))
  expect(logs.join()).toMatch(/was at offset 0 of .* deleted the messages before 150/)
})
