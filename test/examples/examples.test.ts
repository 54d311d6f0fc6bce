import { assert, describe, it } from "@effect/vitest"
import { Effect, type Scope } from "effect"
import { Producer, type RocketMQ } from "effect-rocketmq"
import { FakeCluster, TestRocketMQ } from "effect-rocketmq/testing"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { isBuiltin } from "node:module"

/** Repeats a look until it passes. The test's timeout ends a wait that never does. */
const until = <A, E>(look: Effect.Effect<A, E>, passes: (value: A) => boolean) =>
  Effect.repeat(Effect.delay(look, 20), { until: passes })

/** Runs an example as its own process, on the test's cluster over TCP. */
const start = Effect.fnUntraced(function* (name: string, env: NodeJS.ProcessEnv = {}) {
  const { nameServers } = yield* (yield* FakeCluster).listen({ port: 0 })
  const child = spawn(process.execPath, ["--import", "tsx", `examples/${name}.ts`], {
    env: { ...process.env, ROCKETMQ_NAMESRV_ADDR: nameServers, ...env },
    stdio: ["ignore", "pipe", "inherit"],
  })
  yield* Effect.addFinalizer(() => Effect.sync(() => child.kill("SIGKILL")))
  const closed = once(child, "close")
  let printed = ""
  child.stdout.on("data", (chunk) => (printed += chunk))
  const output = Effect.sync(() => printed)
  return {
    child,
    output,
    printed: (pattern: RegExp) =>
      Effect.map(
        until(output, (text) => pattern.test(text)),
        (text) => pattern.exec(text)!,
      ),
    exitCode: Effect.promise(async () => (await closed)[0]),
  }
})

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

  example("async/await code sends and handles through a ManagedRuntime", () =>
    Effect.gen(function* () {
      const program = yield* start("async-await")
      assert.strictEqual(yield* program.exitCode, 0)
      assert.match(yield* program.output, /stored [\dA-F]{32}, and welcomed user-7/)
    }),
  )

  // Node 20 has no node:sqlite; CI also runs this file on Node 24.
  if (isBuiltin("node:sqlite")) {
    example("a payment is announced if and only if its row is written", () =>
      Effect.gen(function* () {
        const program = yield* start("transaction", { DATABASE_FILE: ":memory:" })
        const messages = yield* until((yield* FakeCluster).messages("payments"), (all) => all.length >= 2)
        assert.deepEqual(
          messages.map(({ text }) => JSON.parse(text).id),
          ["p-1", "p-2"],
        )
        assert.match(
          yield* program.output,
          /p-1: paid[^]*p-1: already paid[^]*asks about p-2, which is in the database/,
        )
      }),
    )
  }
})
