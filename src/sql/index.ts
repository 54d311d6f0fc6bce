export * from "./errors.ts"
export * as Inbox from "./Inbox.ts"
export type { TableOptions } from "./table.ts"
export * as TransactionLog from "./TransactionLog.ts"
