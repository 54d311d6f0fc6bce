/** A payment is announced if and only if its row is written. It needs Node 22 or later, for node:sqlite. */
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { Context, Effect, Layer, Schema } from "effect"
import { Producer, RocketMQ, Topic, Transaction } from "effect-rocketmq"
import { DatabaseSync } from "node:sqlite"

const Payment = Schema.Struct({ id: Schema.String, cents: Schema.Int })
const Payments = Topic.make("payments", Payment)

class Database extends Context.Service<Database, DatabaseSync>()("Database") {
  static readonly layer = Layer.effect(
    Database,
    Effect.acquireRelease(
      Effect.sync(() => new DatabaseSync(process.env.DATABASE_FILE ?? "payments.db")),
      (db) => Effect.sync(() => db.close()),
    ).pipe(
      Effect.tap((db) =>
        Effect.sync(() =>
          db.exec("CREATE TABLE IF NOT EXISTS payments (message TEXT PRIMARY KEY, id TEXT UNIQUE, cents INTEGER)"),
        ),
      ),
    ),
  )
}

// The row carries the message's id, so that a second try at one payment is not taken for the first.
const insert = Effect.fnUntraced(function* (messageId: string, { cents, id }: typeof Payment.Type) {
  const statement = (yield* Database).prepare("INSERT OR IGNORE INTO payments VALUES (?, ?, ?)")
  const { changes } = yield* Effect.try(() => statement.run(messageId, id, cents))
  if (changes === 0) return yield* Transaction.rollback("already paid" as const)
})

const check = Transaction.check(
  Payments,
  Effect.fnUntraced(function* ({ messageId, value }) {
    const row = (yield* Database).prepare("SELECT 1 FROM payments WHERE message = ?").get(messageId)
    yield* Effect.log(`the broker asks about ${value.id}, which is ${row ? "" : "not "}in the database`)
    return row ? "commit" : "rollback"
  }),
)

const pay = Effect.fnUntraced(function* (
  payment: typeof Payment.Type,
  after: Effect.Effect<void, string> = Effect.void,
) {
  const producer = yield* Producer
  const outcome = yield* producer
    .transaction(Topic.message(Payments, payment), ({ messageId }) => Effect.andThen(insert(messageId, payment), after))
    .pipe(Effect.match({ onSuccess: () => "paid", onFailure: String }))
  yield* Effect.log(`${payment.id}: ${outcome}`)
})

Effect.gen(function* () {
  yield* pay({ id: "p-1", cents: 4200 })
  yield* pay({ id: "p-1", cents: 4200 })
  // The row is written but this process never learns so, which leaves it to the check.
  yield* pay({ id: "p-2", cents: 990 }, Effect.fail("no answer from the database"))
  return yield* Effect.never
}).pipe(
  Effect.provide(
    Producer.layer({
      group: "payer",
      transactions: [check],
      timeout: "2 seconds",
      transactionTimeout: "1 second",
    }).pipe(Layer.provideMerge([Database.layer, RocketMQ.layerConfig])),
  ),
  NodeRuntime.runMain,
)
