/**
 * Loads a topic into PostgreSQL, one transaction for each window. A stop or a crash loses no row and repeats none.
 * It needs the package @effect/sql-pg, and the variables DATABASE_URL and ROCKETMQ_NAMESRV_ADDR.
 */
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { PgClient } from "@effect/sql-pg"
import { Array, Config, Effect, Layer, Schema } from "effect"
import { Consumer, RocketMQ, Subscription, Topic, type TypedMessage } from "effect-rocketmq"
import { Inbox } from "effect-rocketmq/sql"
import { SqlClient } from "effect/sql/SqlClient"

const View = Schema.Struct({ path: Schema.String, visitor: Schema.String })
const Views = Topic.make("views", View)

const insert = Effect.fnUntraced(function* (views: Array.NonEmptyReadonlyArray<TypedMessage<typeof View.Type>>) {
  const sql = yield* SqlClient
  yield* sql`INSERT INTO views ${sql.insert(Array.map(views, ({ value }) => value))}`.pipe(
    // No retry mends a bad row. This splits the window at once, so that only that row becomes a dead letter.
    Effect.catchReason("SqlError", "ConstraintError", () => Consumer.deadLetter("it breaks a constraint")),
  )
  yield* sql.afterCommit(Effect.log(`loaded ${views.length} rows`))
})

// A window ends when it has 1,000 messages, or its first has waited 5 seconds. They are acknowledged after the commit.
const Loader = Consumer.layer(
  { group: "view-loader", from: "earliest" },
  Subscription.batch(Views, Inbox.onceBatch({ name: "load-views" }, insert), { size: 1000, within: "5 seconds" }),
)

const Table = Layer.effectDiscard(
  Effect.flatMap(
    SqlClient,
    (sql) => sql`CREATE TABLE IF NOT EXISTS views (path text NOT NULL CHECK (path LIKE '/%'), visitor text NOT NULL)`,
  ),
)

Loader.pipe(
  Layer.provide([Inbox.layer(), Table]),
  Layer.provide([PgClient.layerConfig({ url: Config.Redacted("DATABASE_URL") }), RocketMQ.layerConfig]),
  Layer.launch,
  NodeRuntime.runMain,
)
