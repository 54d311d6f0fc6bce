/** Something stuck, failing or large does not stop what is beside it. */
import { expect } from "@effect/vitest"
import { Effect } from "effect"
import { TestClock } from "effect/testing"
import { randomBytes } from "node:crypto"
import { mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { Consumer } from "../../../src/index.ts"
import { TestRocketMQ } from "../../../src/testing/index.ts"
import { gauge, member, names, numbers, onFake, send, settle, texts, toQueue } from "../support.ts"

const { topic } = names
const threeQueues = { topics: { [topic]: { queues: 3 } } }

for (const delivery of ["cluster", "pop"] as const) {
  for (const [stuck, other] of [
    [10, 2_000_000],
    [2_000_000, 10],
    [900_000, 900_000],
  ] as const) {
    onFake(`${delivery}: ${other} bytes pass a stuck message of ${stuck}`, threeQueues, function* (cluster) {
      const a = yield* member({
        ...names,
        delivery,
        maxBufferedBytes: 2 ** 20,
        handler: ({ tag }) => (tag === "stuck" ? Effect.never : Effect.void),
      })
      yield* cluster.put({ topic, tag: "stuck", body: randomBytes(stuck), ...toQueue(topic, 0)() })
      yield* settle
      for (const _ of numbers(2)) yield* cluster.put({ topic, body: randomBytes(other), ...toQueue(topic, 1)() })
      yield* settle
      for (const body of numbers(50)) yield* cluster.put({ topic, body, ...toQueue(topic, 2)() })
      yield* TestClock.adjust("1 second")
      expect(a.handled).toHaveLength(52)
      expect(yield* gauge("consumer_buffered_bytes")).toBeLessThan(stuck + 1000)
    })
  }
}

onFake("a large inflated body that waits for room holds up no small one", threeQueues, function* () {
  const a = yield* member({
    ...names,
    maxBufferedBytes: 20_000,
    handler: ({ body }) => (body.length > 10_000 ? Effect.never : Effect.void),
  })
  yield* send(topic, ["x".repeat(15_000), "y".repeat(16_000), "z".repeat(16_000)], toQueue(topic, 0))
  yield* settle
  yield* send(topic, ["small ".repeat(700)], toQueue(topic, 1))
  yield* settle
  expect([a.seen.length, a.handled.length]).toEqual([3, 1])
})

onFake("broadcast goes on past hundreds of messages that wait for a retry", {}, function* (cluster) {
  for (const body of numbers(20_000)) yield* cluster.put({ topic, body })
  const a = yield* member({
    ...names,
    delivery: "broadcast",
    from: "earliest",
    handler: ({ text }) => (text.endsWith("07") || text === "7" ? Effect.fail("no") : Effect.void),
  })
  yield* TestClock.adjust("2 seconds")
  expect(a.handled).toHaveLength(19_800)
})

for (const kind of [{}, { ordered: true }, { delivery: "pop" }] as const) {
  onFake(`retryAfter is not cut to the longest delay level: ${JSON.stringify(kind)}`, {}, function* () {
    const a = yield* member({
      ...names,
      ...kind,
      handler: ({ attempt }) => (attempt === 1 ? Consumer.retryAfter("130 minutes") : Effect.void),
    })
    yield* send(topic, ["x"])
    yield* TestClock.adjust("129 minutes")
    expect(a.seen).toHaveLength(1)
    yield* TestClock.adjust("2 minutes")
    expect(a.seen.map(({ attempt }) => attempt)).toEqual([1, 2])
  })
}

onFake("an offset file has one member at a time, by whatever name", {}, function* () {
  const folder = mkdtempSync(join(tmpdir(), "offsets-"))
  yield* Effect.addFinalizer(() => Effect.sync(() => rmSync(folder, { recursive: true })))
  symlinkSync(folder, join(folder, "link"))
  const file = join(folder, "offsets.json")
  const start = (path: string) =>
    member({ ...names, delivery: "broadcast", offsets: { file: path }, client: TestRocketMQ.layerClient() })
  const paths = [file, file, join(folder, "link", "offsets.json"), file]
  const results = yield* Effect.forEach(paths, (path) => Effect.result(start(path)), { concurrency: 4 })
  const errors = results.flatMap((result) => (result._tag === "Failure" ? [result.failure.message] : []))
  expect(errors).toEqual(numbers(3).map(() => expect.stringContaining("in use by another member")))
  for (const result of results) if (result._tag === "Success") yield* result.success.close

  // One that the lock does not reach, as in another container.
  const a = yield* start(file)
  const theirs = readFileSync(file, "utf8").replace(": 0", ": 7")
  writeFileSync(file, theirs)
  yield* send(topic, ["x"])
  yield* settle
  yield* a.close
  expect([texts(a.handled), readFileSync(file, "utf8")]).toEqual([["x"], theirs])
})
