/**
 * A payment is announced if and only if its row is written, and the shop is credited once for it. That covers writes to
 * this database only: the log lines could be printed twice. It needs Node 22 or later, for node:sqlite.
 */
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { SqliteClient } from "@effect/sql-sqlite-node"
import { Effect, Layer, Schema } from "effect"
import { Consumer, Producer, RocketMQ, Subscription, Topic } from "effect-rocketmq"
import { Inbox, TransactionLog } from "effect-rocketmq/sql"
import { SqlClient } from "effect/sql/SqlClient"

const Payment = Schema.Struct({ id: Schema.String, cents: Schema.Int })
const Payments = Topic.make("payments", Payment)

const Database = Layer.effectDiscard(
  Effect.gen(function* () {
    const sql = yield* SqlClient
    yield* sql`CREATE TABLE IF NOT EXISTS payments (id TEXT NOT NULL UNIQUE, cents INTEGER NOT NULL)`
    yield* sql`CREATE TABLE IF NOT EXISTS balances (name TEXT PRIMARY KEY, cents INTEGER NOT NULL)`
    yield* sql`INSERT OR IGNORE INTO balances VALUES ('shop', 0)`
  }),
).pipe(Layer.provideMerge(SqliteClient.layer({ filename: process.env.DATABASE_FILE ?? "payments.db" })))

const pay = Effect.fnUntraced(function* (payment: typeof Payment.Type) {
  const sql = yield* SqlClient
  const outcome = yield* TransactionLog.send(
    Topic.message(Payments, payment),
    sql`INSERT INTO payments VALUES (${payment.id}, ${payment.cents})`,
  ).pipe(
    Effect.as("paid"),
    Effect.catchReason("SqlError", "UniqueViolation", () => Effect.succeed("already paid")),
  )
  yield* Effect.log(`${payment.id}: ${outcome}`)
})

const credit = Effect.fnUntraced(function* ({ cents }: typeof Payment.Type) {
  const sql = yield* SqlClient
  const [shop] = yield* sql<{ cents: number }>`
    UPDATE balances SET cents = cents + ${cents} WHERE name = 'shop' RETURNING cents`
  yield* Effect.log(`the shop has ${shop?.cents} cents`)
})

const Payer = Producer.layer({ group: "payer", transactions: [TransactionLog.check(Payments)] })
const Shop = Consumer.layer(
  { group: "shop" },
  Subscription.make(
    Payments,
    Inbox.once({ name: "credit", key: ({ value }) => value.id }, ({ value }) => credit(value)),
  ),
)

Effect.gen(function* () {
  yield* pay({ id: "p-1", cents: 4200 })
  yield* pay({ id: "p-1", cents: 4200 })
  yield* pay({ id: "p-2", cents: 990 })
  return yield* Effect.never
}).pipe(
  Effect.provide(
    Layer.merge(Payer, Shop).pipe(
      Layer.provideMerge([TransactionLog.layer(), Inbox.layer()]),
      Layer.provideMerge([Database, RocketMQ.layerConfig]),
    ),
  ),
  NodeRuntime.runMain,
)
