import { assert, describe, it } from "@effect/vitest"
import { Effect, type Scope } from "effect"
import { Producer, type RocketMQ } from "effect-rocketmq"
import { FakeCluster, TestRocketMQ } from "effect-rocketmq/testing"
import { isBuiltin } from "node:module"
import { start, until } from "./support.ts"

const example = (
  name: string,
  body: () => Effect.Effect<unknown, unknown, RocketMQ.Services | FakeCluster | Scope.Scope>,
) =>
  it.live(
    name,
    () =>
      Effect.provide(
        Effect.scoped(body()),
        TestRocketMQ.layer({ transactionTimeout: 100, transactionCheckInterval: 200 }),
      ),
    90_000,
  )

describe.concurrent("examples", () => {
  example("the demo runs on a cluster that it is pointed at, and exits by itself", () =>
    Effect.gen(function* () {
      const demo = yield* start("demo")
      assert.strictEqual(yield* demo.exitCode, 0)
      assert.match(yield* demo.output, /charged order-3 \(queue \d, attempt 2\)/)
      assert.lengthOf(yield* (yield* FakeCluster).messages("demo-orders"), 8)
    }),
  )

  example("the HTTP service publishes, and is not ready while its broker is down", () =>
    Effect.gen(function* () {
      const cluster = yield* FakeCluster
      const [url] = yield* (yield* start("http-service", { PORT: "0" })).printed(/http:\/\/127\.0\.0\.1:\d+/)
      const status = (path: string, body?: object) =>
        Effect.promise(
          async () => (await fetch(url + path, body && { method: "POST", body: JSON.stringify(body) })).status,
        )
      assert.deepEqual(
        [
          yield* status("/orders", { id: "o-1", cents: 5 }),
          yield* status("/orders", { id: 1 }),
          yield* status("/ready"),
        ],
        [202, 400, 200],
      )
      assert.deepEqual(
        (yield* cluster.messages("orders")).map(({ keys }) => keys),
        [["o-1"]],
      )
      yield* cluster.stopBroker("broker-a")
      assert.strictEqual(yield* status("/orders", { id: "o-2", cents: 5 }), 503)
      assert.strictEqual(yield* status("/ready"), 503)
    }),
  )

  example("the ordered worker finishes and commits its entry on SIGTERM", () =>
    Effect.gen(function* () {
      const producer = yield* Producer.make({ group: "bank" })
      const cluster = yield* FakeCluster
      yield* cluster.createTopic("entries")
      const entries = Array.from({ length: 200 }, (_, cents) => JSON.stringify({ account: "a", cents }))
      yield* producer.sendBatch(entries.map((body) => ({ topic: "entries", orderKey: "a", body })))
      const worker = yield* start("ordered-worker")
      yield* worker.printed(/applying 1 /)
      worker.child.kill("SIGTERM")
      yield* worker.exitCode
      const steps = [...(yield* worker.output).matchAll(/(applying|applied) \d+/g)].map(([step]) => step)
      const finished = 200 - (yield* cluster.lag("ledger"))
      assert.deepEqual(steps, Array.from({ length: finished }, (_, n) => [`applying ${n}`, `applied ${n}`]).flat())
    }),
  )

  example("async/await code sends and handles, and no handler sees a request's context", () =>
    Effect.gen(function* () {
      const program = yield* start("async-await")
      assert.strictEqual(yield* program.exitCode, 0)
      const output = yield* program.output
      assert.match(output, /\[request-1\] stored [\dA-F]{32}[^]*\[request-2\] stored/)
      assert.deepEqual(output.match(/.* welcomed .*/g)?.toSorted(), [
        "[no request] welcomed user-1",
        "[no request] welcomed user-2",
      ])
    }),
  )

  // Node 20 has no node:sqlite; CI also runs this file on Node 24.
  if (isBuiltin("node:sqlite")) {
    example("a payment is announced if and only if its row is written, and credited once", () =>
      Effect.gen(function* () {
        const cluster = yield* FakeCluster
        const program = yield* start("transaction", { DATABASE_FILE: ":memory:" })
        yield* program.printed(/the shop has 5190 cents/)
        yield* until(cluster.lag("shop"), (lag) => lag === 0)
        const [first, ...others] = yield* cluster.messages("payments")
        assert.deepEqual([first, ...others].map((one) => JSON.parse(one!.text).id).toSorted(), ["p-1", "p-2"])
        assert.match(yield* program.output, /p-1: paid[^]*p-1: already paid[^]*p-2: paid/)
        yield* cluster.put({ topic: "payments", body: first!.text })
        yield* cluster.put({ topic: "payments", body: JSON.stringify({ id: "p-3", cents: 10 }) })
        yield* program.printed(/the shop has 5200 cents/)
        yield* until(cluster.lag("shop"), (lag) => lag === 0)
        assert.lengthOf((yield* program.output).match(/the shop has/g)!, 3)
      }),
    )
  }
})
