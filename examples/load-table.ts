/** Loads a topic into PostgreSQL, one transaction for each window. A stop or a crash loses no row and repeats none. */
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
  yield* sql`INSERT INTO views ${sql.insert(Array.map(views, ({ value }) => value))}`
  yield* sql.afterCommit(Effect.log(`loaded ${views.length} rows`))
})

// A window ends when it has 1,000 messages, or its first has waited 5 seconds. They are acknowledged after the commit.
const Loader = Consumer.layer(
  { group: "view-loader", from: "earliest" },
  Subscription.batch(Views, Inbox.onceBatch({ name: "load-views" }, insert), { size: 1000, within: "5 seconds" }),
)

const Table = Layer.effectDiscard(
  Effect.flatMap(SqlClient, (sql) => sql`CREATE TABLE IF NOT EXISTS views (path text NOT NULL, visitor text NOT NULL)`),
)

Loader.pipe(
  Layer.provide([Inbox.layer(), Table]),
  Layer.provide([PgClient.layerConfig({ url: Config.Redacted("DATABASE_URL") }), RocketMQ.layerConfig]),
  Layer.launch,
  NodeRuntime.runMain,
)
