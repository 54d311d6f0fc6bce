/** The statements that differ between databases. Names are quoted by the driver, and keys are parameters. */
import * as Effect from "effect/Effect"
import type { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import type { Statement } from "effect/sql/Statement"

/** What can be done to one table. A key is a SHA-256 in hex. Times come from the database's clock alone. */
export interface Dialect {
  /** They fail if the table exists, so that someone else's table is never changed. */
  readonly create: ReadonlyArray<Statement<object>>
  /** Inserts a row for each key that has none, and returns those keys. It waits for a transaction that holds one. */
  readonly insert: (keys: ReadonlyArray<string>, committed: boolean) => Effect.Effect<ReadonlyArray<string>, SqlError>
  /** Deletes up to `limit` rows older than that, and returns how many. */
  readonly prune: (seconds: number, limit: number) => Effect.Effect<number, SqlError>
  /** Whether the statements after a rollback by the database still succeed, the COMMIT too. */
  readonly rollsBackSilently: boolean
}

interface KeyRow {
  readonly key_v1: Uint8Array
}

/** A key as it is stored. */
export const bytesOf = (key: string): Uint8Array => Buffer.from(key, "hex")

const keysIn = (rows: ReadonlyArray<KeyRow>): ReadonlyArray<string> =>
  rows.map((row) => Buffer.from(row.key_v1).toString("hex"))

const postgres = (sql: SqlClient, table: string): Dialect => {
  const now = sql.literal("extract(epoch FROM now())::bigint")
  return {
    create: [
      sql`CREATE TABLE ${sql(table)} (key_v1 bytea PRIMARY KEY, committed smallint NOT NULL, created_at bigint NOT NULL)`,
      sql`CREATE INDEX ON ${sql(table)} (created_at)`,
    ],
    insert: (keys, committed) =>
      Effect.map(
        sql<KeyRow>`INSERT INTO ${sql(table)} (key_v1, committed, created_at)
          SELECT unnest(${keys.map(bytesOf)}::bytea[]), ${Number(committed)}, ${now}
          ON CONFLICT (key_v1) DO NOTHING RETURNING key_v1`,
        keysIn,
      ),
    prune: (seconds, limit) =>
      Effect.map(
        sql`DELETE FROM ${sql(table)} WHERE key_v1 = ANY (ARRAY(
            SELECT key_v1 FROM ${sql(table)} WHERE created_at < ${now} - ${seconds}::bigint
            ORDER BY created_at LIMIT ${limit} FOR UPDATE SKIP LOCKED
          )) RETURNING 1`,
        (rows) => rows.length,
      ),
    rollsBackSilently: false,
  }
}

const mysql = (sql: SqlClient, table: string): Dialect => {
  const affectedBy = (statement: Statement<object>): Effect.Effect<number, SqlError> =>
    Effect.map(statement.raw, (result) => (result as { readonly affectedRows: number }).affectedRows)
  // There is no RETURNING, and INSERT IGNORE would hide other errors. So a row that exists counts the repeat.
  const upsert = (keys: ReadonlyArray<string>, committed: boolean): Statement<object> =>
    sql`INSERT INTO ${sql(table)} (key_v1, committed, created_at)
      VALUES ${sql.csv(keys.map((key) => sql`(${bytesOf(key)}, ${Number(committed)}, UNIX_TIMESTAMP())`))}
      ON DUPLICATE KEY UPDATE repeats = repeats + 1`
  return {
    create: [
      sql`CREATE TABLE ${sql(table)} (key_v1 BINARY(32) PRIMARY KEY, committed SMALLINT NOT NULL,
        created_at BIGINT NOT NULL, repeats INT NOT NULL DEFAULT 0, INDEX (created_at)) ENGINE = InnoDB`,
    ],
    insert: Effect.fnUntraced(function* (keys, committed) {
      // An inserted row counts as 1, and an updated one as 2.
      if (keys.length === 1) return (yield* affectedBy(upsert(keys, committed))) === 1 ? keys : []
      // Unprepared, since the server has room for few prepared statements and each size of batch would be one.
      yield* upsert(keys, committed).unprepared
      // Asked first because a read of the table starts the transaction's snapshot, which is better left to the handler.
      const [count] = yield* sql<{ readonly affected: unknown }>`SELECT ROW_COUNT() AS affected`
      if (Number(count?.affected) === keys.length) return keys
      // No locking read, which may scan and lock other rows. A transaction always sees its own writes.
      const inserted = sql<KeyRow>`SELECT key_v1 FROM ${sql(table)}
        WHERE key_v1 IN ${sql.in(keys.map(bytesOf))} AND repeats = 0`
      return keysIn(yield* inserted.unprepared)
    }),
    prune: (seconds, limit) =>
      affectedBy(
        sql`DELETE FROM ${sql(table)} WHERE created_at < UNIX_TIMESTAMP() - ${seconds}
          ORDER BY created_at LIMIT ${sql.literal(String(limit))}`,
      ),
    rollsBackSilently: true,
  }
}

const sqlite = (sql: SqlClient, table: string): Dialect => ({
  create: [
    sql`CREATE TABLE ${sql(table)} (key_v1 BLOB PRIMARY KEY, committed INTEGER NOT NULL, created_at INTEGER NOT NULL)
      WITHOUT ROWID`,
    sql`CREATE INDEX ${sql(`${table}_created_at`)} ON ${sql(table)} (created_at)`,
  ],
  insert: (keys, committed) =>
    Effect.map(
      sql<KeyRow>`INSERT INTO ${sql(table)} (key_v1, committed, created_at)
        SELECT unhex(value), ${Number(committed)}, unixepoch() FROM json_each(${JSON.stringify(keys)}) WHERE true
        ON CONFLICT (key_v1) DO NOTHING RETURNING key_v1`,
      keysIn,
    ),
  prune: (seconds, limit) =>
    Effect.map(
      sql`DELETE FROM ${sql(table)} WHERE key_v1 IN (
          SELECT key_v1 FROM ${sql(table)} WHERE created_at < unixepoch() - ${seconds} LIMIT ${limit}
        ) RETURNING 1`,
      (rows) => rows.length,
    ),
  rollsBackSilently: false,
})

/** Undefined for a database that has none. */
export const dialectOf = (sql: SqlClient, table: string): Dialect | undefined =>
  sql.onDialectOrElse({
    pg: () => postgres(sql, table),
    mysql: () => mysql(sql, table),
    sqlite: () => sqlite(sql, table),
    orElse: () => undefined,
  })
