// `npm run bench:inbox [-- SECONDS]`: what the inbox costs beside the same writes without it. No broker takes part.
import { Array as Arr, Effect } from "effect"
import type { ReceivedMessage } from "effect-rocketmq"
import { Inbox } from "effect-rocketmq/sql"
import { TestRocketMQ } from "effect-rocketmq/testing"
import { SqlClient } from "effect/sql/SqlClient"
import { randomUUID } from "node:crypto"
import { isBuiltin } from "node:module"
import { clientFor, startDatabase } from "../test/sql/servers.ts"

const seconds = Number(process.argv[2] ?? 2)
const rounds = 5
const concurrency = 8
const sample = TestRocketMQ.received({ topic: "t", body: "x" })

type Write = (messages: Arr.NonEmptyReadonlyArray<ReceivedMessage>) => Effect.Effect<unknown, unknown, Inbox.Inbox>

/** Messages a second. */
const rateOf = Effect.fnUntraced(function* (write: Write, size: number) {
  const started = performance.now()
  let count = 0
  const next = Effect.suspend(() => {
    count += size
    return write(Arr.makeBy(size, () => ({ ...sample, messageId: randomUUID() })))
  })
  const loop = Effect.repeat(next, { while: () => performance.now() - started < seconds * 1000 })
  yield* Effect.all(
    Array.from({ length: concurrency }, () => loop),
    { concurrency },
  )
  return (count * 1000) / (performance.now() - started)
})

const median = (values: ReadonlyArray<number>): number => values.toSorted((a, b) => a - b)[values.length >> 1]!

const measure = Effect.fnUntraced(function* (kind: string) {
  const sql = yield* SqlClient
  yield* sql`CREATE TABLE events (id VARCHAR(36) PRIMARY KEY, body TEXT)`
  const insert: Write = (messages) =>
    sql`INSERT INTO events ${sql.insert(Arr.map(messages, ({ messageId }) => ({ id: messageId, body: "x".repeat(200) })))}`
  const ways: ReadonlyArray<Write> = [
    insert,
    (messages) => sql.withTransaction(insert(messages)),
    Inbox.onceBatch({ name: "bench" }, insert),
  ]
  for (const size of [1, 500]) {
    // Taking turns spreads the tables' growth and the machine's other work over all three. The first round warms up.
    const results: Array<ReadonlyArray<number>> = []
    for (let round = 0; round <= rounds; round++) results.push(yield* Effect.forEach(ways, (way) => rateOf(way, size)))
    const [bare = 0, transaction = 0, inbox = 0] = ways.map((_, n) =>
      median(results.slice(1).map((rates) => rates[n]!)),
    )
    const rates = [bare, transaction, inbox].map((rate) => Number(rate.toPrecision(2)).toLocaleString("en"))
    console.log(
      `| ${[kind, size, ...rates, (inbox / bare).toFixed(2), (inbox / transaction).toFixed(2)].join(" | ")} |`,
    )
  }
})

console.log("| Database | Batch | INSERT | In a transaction | With the inbox | Of INSERT | Of a transaction |")
for (const kind of ["postgres", "mariadb", "sqlite"] as const) {
  if (kind === "sqlite" && !isBuiltin("node:sqlite")) continue
  const database = await startDatabase(kind)
  await measure(kind).pipe(Effect.provide(Inbox.layer()), Effect.provide(clientFor(database.url)), Effect.runPromise)
  await database.stop()
}
