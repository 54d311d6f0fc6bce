import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Semaphore from "effect/Semaphore"
import type { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import {
  type InvalidConfigError,
  type LocalWork,
  type Message,
  Producer,
  type SendFailure,
  type SendResult,
  type Subscription,
  Transaction,
  type TransactionTimeoutError,
} from "../index.ts"
import { finished, type Role } from "../runtime/userEffect.ts"
import { CommitUnknownError, NestedTransactionError, type TableError, TransactionAbortedError } from "./errors.ts"
import { keyOf, open, type TableOptions } from "./table.ts"

/** What `send` can add to the failures of its local work. */
export type Failure =
  | SendFailure
  | SqlError
  | InvalidConfigError
  | NestedTransactionError
  | TransactionAbortedError
  | TransactionTimeoutError
  | CommitUnknownError

/** What a transaction log can do. */
export interface Service {
  readonly send: <A, E, R>(
    message: Message,
    local: LocalWork<A, E, R>,
  ) => Effect.Effect<A, Transaction.Unwrapped<E> | Failure, R | Producer>
  /** What became of a message's transaction. One that has not begun is rolled back, and can then never commit. */
  readonly decide: (messageId: string) => Effect.Effect<Transaction.Decision, SqlError>
}

/** The record of which transactional messages a database has committed. */
export class TransactionLog extends Context.Service<TransactionLog, Service>()("effect-rocketmq/sql/TransactionLog") {}

// A check that waits for an open transaction holds a connection of the user's pool, so few wait, and not for long.
const maxWaitingChecks = 2
const checkWait = "2 seconds"

const isRollback = (value: unknown): value is Transaction.Rollback<unknown> => value instanceof Transaction.Rollback
const localRole: Role = { name: "transaction's local effect", isFailure: isRollback }
const rollBack = (error: unknown): Effect.Effect<never, Transaction.Rollback<unknown>> =>
  isRollback(error) ? error : Transaction.rollback(error)

const make = Effect.fnUntraced(function* (options: TableOptions | undefined) {
  const table = yield* open("rocketmq_transactions", options)
  const waiting = yield* Semaphore.make(maxWaitingChecks)

  // No row is no answer, since the transaction may be open or yet to begin. Its row and ours exclude each other.
  const decide: Service["decide"] = Effect.fnUntraced(function* (messageId) {
    const key = keyOf(messageId)
    const settle = waiting.withPermit(table.insert([key], false)).pipe(
      Effect.timeoutOption(checkWait),
      Effect.catchReason("SqlError", "LockTimeoutError", () => Effect.void),
      // A statement of its own: the one that waited does not see what it waited for.
      Effect.andThen(table.read(key)),
    )
    const committed = (yield* table.read(key)) ?? (yield* settle)
    return committed === undefined ? "unknown" : committed ? "commit" : "rollback"
  })

  const runLocal = <A, E, R>(local: LocalWork<A, E, R>, half: SendResult): Effect.Effect<A, unknown, R> => {
    const { messageId } = half
    const key = keyOf(messageId)
    let done: { readonly value: A } | undefined
    const work = Effect.gen(function* () {
      if ((yield* table.insert([key], true)).length === 0) return yield* new TransactionAbortedError({ by: "check" })
      const value = yield* finished(
        localRole,
        typeof local === "function" && !Effect.isEffect(local) ? local(half) : (local as Effect.Effect<A, E, R>),
      )
      yield* table.confirm(key)
      done = { value }
      return value
    })
    return Effect.catch(table.transaction(work), (error): Effect.Effect<A, unknown> => {
      if (done === undefined) return rollBack(error)
      // The COMMIT failed, or only its answer did. The row says which.
      const { value } = done
      return Effect.flatMap(
        Effect.orElseSucceed(decide(messageId), () => "unknown"),
        (decision): Effect.Effect<A, unknown> => {
          if (decision === "unknown") return new CommitUnknownError({ messageId, cause: error })
          return decision === "commit" ? Effect.succeed(value) : rollBack(error)
        },
      )
    })
  }

  const send = Effect.fnUntraced(function* <A, E, R>(message: Message, local: LocalWork<A, E, R>) {
    if (yield* table.inTransaction) return yield* new NestedTransactionError()
    return yield* (yield* Producer).transaction(message, (half) => runLocal(local, half))
  })
  return TransactionLog.of({ decide, send: send as Service["send"] })
})

/** A log in the database of the `SqlClient`. It creates its table, and prunes it while the layer lasts. */
export const layer = (
  options?: TableOptions,
): Layer.Layer<TransactionLog, InvalidConfigError | TableError | SqlError, SqlClient> =>
  Layer.effect(TransactionLog, make(options))

/** For a producer's `transactions`: answers the broker from the log. Send all of that topic's transactions with `send`. */
export const check = (topic: Subscription.Source): Transaction.Check<TransactionLog> =>
  Transaction.check(typeof topic === "string" ? topic : topic.name, ({ messageId }) =>
    TransactionLog.use((log) => log.decide(messageId)),
  )

/**
 * Runs `local` in a database transaction, and delivers the message if and only if that commits.
 *
 * @example
 * ```ts
 * import { Effect } from "effect"
 * import { TransactionLog } from "effect-rocketmq/sql"
 * import { SqlClient } from "effect/sql/SqlClient"
 *
 * export const signUp = (user: string) =>
 *   Effect.flatMap(SqlClient, (sql) =>
 *     TransactionLog.send({ topic: "signups", body: user }, sql`INSERT INTO users (name) VALUES (${user})`),
 *   )
 * ```
 */
export const send = <A, E, R>(
  message: Message,
  local: LocalWork<A, E, R>,
): Effect.Effect<A, Transaction.Unwrapped<E> | Failure, R | Producer | TransactionLog> =>
  TransactionLog.use((log) => log.send(message, local))
