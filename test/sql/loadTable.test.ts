import { assert, it } from "@effect/vitest"
import { Effect } from "effect"
import { Producer } from "effect-rocketmq"
import { FakeCluster, TestRocketMQ } from "effect-rocketmq/testing"
import { SqlClient } from "effect/sql/SqlClient"
import { start, until } from "../examples/support.ts"
import { clientFor, startDatabase } from "./servers.ts"

const play = Effect.fnUntraced(function* (url: string) {
  const sql = yield* SqlClient
  const cluster = yield* FakeCluster
  const producer = yield* Producer.make({ group: "site" })
  const visitors: Array<string> = []
  const send = (count: number) => {
    const added = Array.from({ length: count }, (_, n) => `v-${visitors.length + n}`)
    visitors.push(...added)
    return producer.sendBatch(
      added.map((visitor) => ({ topic: "views", body: JSON.stringify({ path: "/", visitor }) })),
    )
  }
  const loaded = Effect.map(sql<{ visitor: string }>`SELECT visitor FROM views`, (rows) =>
    rows.map((row) => row.visitor),
  )
  const stop = (loader: Effect.Success<ReturnType<typeof start>>, signal: NodeJS.Signals) =>
    Effect.andThen(
      Effect.sync(() => loader.child.kill(signal)),
      loader.exitCode,
    )
  const { nameServers } = yield* cluster.listen({ port: 0 })
  const startLoader = start("load-table", { DATABASE_URL: url, ROCKETMQ_NAMESRV_ADDR: nameServers })

  // Each signal comes after full windows have been written, while the last one is still gathering.
  for (const signal of ["SIGTERM", "SIGKILL"] as const) {
    yield* send(2300)
    const loader = yield* startLoader
    yield* loader.printed(/loaded \d+ rows/)
    yield* Effect.sleep(500)
    assert.isBelow((yield* loaded).length, visitors.length)
    yield* stop(loader, signal)
  }

  // And one comes while a window is in its transaction, which waits for our lock.
  const waiting = sql`SELECT 1 FROM pg_locks WHERE relation = 'views'::regclass AND NOT granted`
  yield* send(1500)
  yield* sql.withTransaction(
    Effect.gen(function* () {
      yield* sql`LOCK TABLE views IN SHARE MODE`
      const loader = yield* startLoader
      yield* until(waiting, (rows) => rows.length > 0)
      yield* stop(loader, "SIGKILL")
    }),
  )

  yield* producer.send({ topic: "views", body: JSON.stringify({ path: "no slash", visitor: "bad" }) })
  yield* startLoader
  yield* until(cluster.lag("view-loader"), (lag) => lag === 0)
  assert.deepEqual((yield* loaded).toSorted(), visitors.toSorted())
  assert.lengthOf(yield* cluster.deadLetters("view-loader"), 1)
})

it.live(
  "the example loads every row once, through SIGTERM and SIGKILL in the middle of a window",
  () =>
    Effect.gen(function* () {
      const { url } = yield* Effect.acquireRelease(
        Effect.promise(() => startDatabase("postgres")),
        ({ stop }) => Effect.promise(stop),
      )
      const cluster = TestRocketMQ.layer({ topics: { views: { queues: 4 } } })
      yield* Effect.provide(Effect.scoped(play(url)), [clientFor(url), cluster])
    }),
  120_000,
)
