import * as Body from "../Body.ts"
import { boolean, int, long, named, optional, string } from "../Field.ts"
import * as Request from "../Request.ts"

const half = {
  tranStateTableOffset: long,
  commitLogOffset: long,
  transactionId: optional(string),
  topic: optional(string),
  brokerName: named("bname", optional(string)),
}

/** Commits a hidden message, or rolls it back. */
export const EndTransaction = Request.make("EndTransaction", 37, {
  header: {
    ...half,
    producerGroup: string,
    /** `SysFlag.TransactionCommit`, `SysFlag.TransactionRollback`, or 0 for unknown, which gets no reply. */
    commitOrRollback: int,
    fromTransactionCheck: boolean,
    msgId: string,
  },
})

/** From the broker, one-way. The header's topic is the broker's holding topic; the message has the real one. */
export const CheckTransaction = Request.make("CheckTransaction", 39, {
  header: { ...half, msgId: optional(string), offsetMsgId: optional(string) },
  body: Body.storedMessages,
})
