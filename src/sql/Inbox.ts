import * as Arr from "effect/Array"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import type * as Scope from "effect/Scope"
import type { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import { runHandler } from "../consumer/handling/failure.ts"
import { type InvalidConfigError, InvalidMessageError, type ReceivedMessage, type Subscription } from "../index.ts"
import { kindOf } from "../model/optionError.ts"
import * as Opt from "../model/options.ts"
import type { TableError, TransactionAbortedError } from "./errors.ts"
import { keyOf, open, type TableOptions } from "./table.ts"

/** Which runs of a handler count as the same. */
export interface Options<M> {
  /** The handler's name, unique in this inbox. Under a new name, every message is new again. */
  readonly name: string
  /** Default: the `messageId`. An id from the body also covers a message that your code sent twice. */
  readonly key?: ((message: M) => string) | undefined
}

/** What the inbox can add to a handler's own failures. */
export type Failure = SqlError | TransactionAbortedError | InvalidMessageError | InvalidConfigError

/** One run of a handler behind the inbox. */
export type Run<Result extends Subscription.Handling> = Effect.Effect<
  void,
  Effect.Error<Result> | Failure,
  Inbox | Subscription.Needs<Result>
>

/** What an inbox can do. */
export interface Service {
  /** Runs `work` on the items whose keys are new under that name, in the transaction that records them. */
  readonly run: <A, E, R>(
    name: string,
    items: ReadonlyArray<readonly [key: string, item: A]>,
    work: (fresh: Arr.NonEmptyReadonlyArray<A>) => Effect.Effect<unknown, E, R>,
  ) => Effect.Effect<void, E | Failure, R>
}

/** The record of which messages have taken effect in a database. */
export class Inbox extends Context.Service<Inbox, Service>()("effect-rocketmq/sql/Inbox") {}

const make = Effect.fnUntraced(function* (options: TableOptions | undefined) {
  const table = yield* open("rocketmq_inbox", options)
  const run: Service["run"] = Effect.fnUntraced(function* (name, items, work) {
    const firsts = new Map<string, (typeof items)[number][1]>()
    for (const [given, item] of items) {
      // Otherwise every message without a key would be taken for a repeat of the first.
      if (typeof given !== "string" || given === "") {
        const reason = `the inbox ${name} needs a string that is not empty, not ${given === "" ? '""' : kindOf(given)}`
        return yield* new InvalidMessageError({ field: "key", reason })
      }
      const key = keyOf(name, given)
      if (!firsts.has(key)) firsts.set(key, item)
    }
    if (firsts.size === 0) return
    yield* table.transaction(
      Effect.gen(function* () {
        const inserted = new Set(yield* table.insert([...firsts.keys()], true))
        const fresh = [...firsts].filter(([key]) => inserted.has(key))
        if (!Arr.isArrayNonEmpty(fresh)) return
        yield* work(Arr.map(fresh, ([, item]) => item))
        yield* table.confirm(fresh[0][0])
      }),
    )
  })
  return Inbox.of({ run })
})

/** An inbox in the database of the `SqlClient`. It creates its table, and prunes it while the layer lasts. */
export const layer = (
  options?: TableOptions,
): Layer.Layer<Inbox, InvalidConfigError | TableError | SqlError, SqlClient> => Layer.effect(Inbox, make(options))

const checked = Schema.Struct({
  name: Opt.value<string>("a string that is not empty", (name) => typeof name === "string" && name !== ""),
  key: Opt.optional(Opt.callback<unknown>()),
} satisfies Opt.FieldsOf<Options<never>>)

/** `once` for a batch: the handler gets only the new messages, in their order, and is not called if there are none. */
export const onceBatch = <M extends ReceivedMessage, Result extends Subscription.Handling>(
  options: Options<M>,
  handler: Subscription.Handler<Arr.NonEmptyReadonlyArray<M>, Result>,
): ((messages: ReadonlyArray<M>) => Run<Result>) => {
  // Thrown where the handler is defined: as a failure of each run, it would dead-letter sound messages.
  Result.getOrThrow(Opt.parse(checked, options))
  const keyFor = options.key ?? ((message: M): string => message.messageId)
  // Inside the transaction, so that its finalizers' writes count, and a success that is not finished work rolls back.
  const work = (fresh: Arr.NonEmptyReadonlyArray<M>) =>
    runHandler(handler(fresh) as Effect.Effect<unknown, unknown, Scope.Scope>)
  return (messages) =>
    Inbox.use(({ run }) =>
      run(
        options.name,
        messages.map((message) => [keyFor(message), message] as const),
        work,
      ),
    ) as Run<Result>
}

/**
 * Runs a handler in a database transaction, so that its writes there take effect once however often the message comes.
 *
 * @example
 * ```ts
 * import { Effect } from "effect"
 * import { Subscription } from "effect-rocketmq"
 * import { Inbox } from "effect-rocketmq/sql"
 * import { SqlClient } from "effect/sql/SqlClient"
 *
 * export const counting = Subscription.make(
 *   "views",
 *   Inbox.once({ name: "count-views" }, ({ text }) =>
 *     Effect.flatMap(SqlClient, (sql) => sql`UPDATE pages SET views = views + 1 WHERE path = ${text}`),
 *   ),
 * )
 * ```
 */
export const once = <M extends ReceivedMessage, Result extends Subscription.Handling>(
  options: Options<M>,
  handler: Subscription.Handler<M, Result>,
): ((message: M) => Run<Result>) => {
  const run = onceBatch<M, Result>(options, ([message]) => handler(message))
  return (message) => run([message])
}
