import * as Schema from "effect/Schema"

const cause = Schema.optional(Schema.Defect())

/** The table of an inbox or a transaction log is missing, or cannot keep its promise. */
export class TableError extends Schema.TaggedError<TableError>()("TableError", {
  table: Schema.String,
  reason: Schema.String,
  cause,
}) {
  override get message(): string {
    return `The table ${this.table} cannot be used: ${this.reason}. docs/sql.md has the SQL that creates it.`
  }
}

/** `TransactionLog.send` ran inside a database transaction. Nothing was sent. */
export class NestedTransactionError extends Schema.TaggedError<NestedTransactionError>()("NestedTransactionError", {}) {
  override get message(): string {
    return (
      "TransactionLog.send cannot run inside a database transaction, which could roll back after the message is " +
      "committed. Move that transaction's work into `local`; in an Inbox handler, send a plain message."
    )
  }
}

/** The transaction was rolled back by the broker's check or by the database, and can be tried again. */
export class TransactionAbortedError extends Schema.TaggedError<TransactionAbortedError>()("TransactionAbortedError", {
  by: Schema.Literals(["check", "database"]),
}) {
  override get message(): string {
    return this.by === "check"
      ? "The broker asked about this transaction before it had a database connection, so it was rolled back. Send it again."
      : "The database rolled this transaction back, and the code in it went on. Let a DeadlockError fail the whole transaction."
  }
}

/** The database never said whether it committed. The broker's check delivers the message if it did. */
export class CommitUnknownError extends Schema.TaggedError<CommitUnknownError>()("CommitUnknownError", {
  messageId: Schema.String,
  cause,
}) {
  override get message(): string {
    return (
      `The database did not answer the commit for message ${this.messageId}, which is delivered if it did commit. ` +
      "Look for the work in the database before you do it again."
    )
  }
}
