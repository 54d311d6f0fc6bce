import { assert, describe } from "@effect/vitest"
import { Effect, Exit, Schema } from "effect"
import { Producer, Topic, Transaction } from "effect-rocketmq"
import { readAll } from "../producer/support.ts"
import { behaviour, createTopic, eventually, unique } from "../support/target.ts"

const Payment = Schema.Struct({ id: Schema.String })

/** A producer whose check commits the ids that start with "paid", and the ids that it was asked about. */
const setUp = Effect.gen(function* () {
  const Payments = Topic.make(yield* createTopic({ queues: 1, brokers: 1 }), Payment)
  const asked: Array<string> = []
  const check = Transaction.check(Payments, ({ value }) =>
    Effect.sync(() => (asked.push(value.id), value.id.startsWith("paid") ? "commit" : "rollback")),
  )
  const options = {
    group: unique("payments"),
    timeout: "3 seconds",
    transactionTimeout: "4 seconds",
    transactions: [check],
  } as const
  const producer = yield* Producer.make(options)
  const visible = Effect.map(readAll(Payments.name), (all) => all.map(({ text }) => JSON.parse(text).id as string))
  const run = <A, E>(id: string, local: Effect.Effect<A, E>) =>
    producer.transaction(Topic.message(Payments, { id }), local)
  return { asked, run, visible }
})

describe.concurrent("transactions", () => {
  behaviour("success commits once, and a rollback drops", () =>
    Effect.gen(function* () {
      const { asked, run, visible } = yield* setUp
      assert.strictEqual(yield* Effect.flip(run("declined", Effect.fail(Transaction.rollback("declined")))), "declined")
      // Long enough for a real broker to copy the half message, after which it overlooks the commit.
      assert.strictEqual(yield* run("paid", Effect.delay(Effect.succeed(42), 1500)), 42)
      assert.deepEqual(yield* eventually(visible, (ids) => ids.length > 0), ["paid"])
      // The broker checks in order, so it has passed the first two by the time it asks about this one.
      yield* Effect.ignore(run("paid-last", Effect.fail("lost")))
      assert.deepEqual(yield* eventually(visible, (ids) => ids.length > 1), ["paid", "paid-last"])
      assert.notInclude(asked, "paid")
    }),
  )

  behaviour("any other end leaves it to the check-back, which waits out the local effect's deadline", () =>
    Effect.gen(function* () {
      const { asked, run, visible } = yield* setUp
      const started = Date.now()
      assert.strictEqual(yield* Effect.flip(run("unpaid", Effect.fail("connection lost"))), "connection lost")
      assert.isTrue(Exit.hasDies(yield* Effect.exit(run("paid-defect", Effect.die("bug")))))
      assert.isTrue(Exit.hasInterrupts(yield* Effect.exit(run("paid-interrupted", Effect.interrupt))))
      assert.strictEqual((yield* Effect.flip(run("paid-slow", Effect.never)))._tag, "TransactionTimeoutError")
      yield* eventually(Effect.succeed(asked), (ids) => ids.length > 0)
      assert.isAbove(Date.now() - started, 7000)
      const ids = yield* eventually(visible, (all) => new Set(all).size >= 3 && asked.includes("unpaid"))
      assert.sameMembers([...new Set(ids)], ["paid-defect", "paid-interrupted", "paid-slow"])
    }),
  )
})
