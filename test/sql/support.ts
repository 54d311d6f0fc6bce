import { afterAll, beforeAll, describe, it } from "@effect/vitest"
import { Effect, type Scope } from "effect"
import type { RocketMQ } from "effect-rocketmq"
import { type FakeCluster, TestRocketMQ } from "effect-rocketmq/testing"
import { SqlClient } from "effect/sql/SqlClient"
import { isBuiltin } from "node:module"
import { clientFor, type Database, type Kind, startDatabase } from "./servers.ts"

export type Test = (
  name: string,
  body: () => Effect.Effect<unknown, unknown, SqlClient | RocketMQ.Services | FakeCluster | Scope.Scope>,
) => void

/** The work of the tests: a row in `notes`, which has no key, so that a repeat shows. */
export const note = (text: string) => Effect.flatMap(SqlClient, (sql) => sql`INSERT INTO notes (note) VALUES (${text})`)

export const notes = Effect.flatMap(SqlClient, (sql) =>
  Effect.map(sql<{ note: string }>`SELECT note FROM notes`, (rows) => rows.map((row) => row.note).toSorted()),
)

const reset = Effect.gen(function* () {
  const sql = yield* SqlClient
  for (const table of ["notes", "rocketmq_inbox", "rocketmq_transactions"])
    yield* sql`DROP TABLE IF EXISTS ${sql(table)}`
  yield* sql`CREATE TABLE notes (note TEXT)`
})

/** Runs a suite on each database. A test starts with an empty `notes` and a fake cluster. Node 20 has no SQLite. */
export const onEachDatabase = (suite: (test: Test, kind: Kind, database: () => Database) => void): void => {
  for (const kind of ["postgres", "mariadb", "sqlite"] as const) {
    describe.skipIf(kind === "sqlite" && !isBuiltin("node:sqlite"))(kind, () => {
      let database: Database
      beforeAll(async () => void (database = await startDatabase(kind)))
      afterAll(() => database.stop())
      const cluster = TestRocketMQ.layer({
        topics: { events: { queues: 2 } },
        delayLevels: Array.from({ length: 18 }, () => 200),
        transactionTimeout: 100,
        transactionCheckInterval: 100,
      })
      const test: Test = (name, body) =>
        it.live(name, () =>
          Effect.provide(Effect.andThen(reset, Effect.scoped(body())), [clientFor(database.url), cluster]),
        )
      suite(test, kind, () => database)
    })
  }
}
