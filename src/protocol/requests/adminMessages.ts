import * as Body from "../Body.ts"
import { int, long, optional, string } from "../Field.ts"
import * as Request from "../Request.ts"

/**
 * The newest messages whose key or id has this hash, 64 at most. The index knows times to the second only.
 * Refused with code 22 when there are none.
 */
export const QueryMessages = Request.make(
  "QueryMessages",
  12,
  {
    header: {
      topic: string,
      key: string,
      maxNum: int,
      beginTimestamp: int,
      endTimestamp: int,
      /** RocketMQ 5: `K` for a key, `U` for a message id. */
      indexType: optional(string),
      /** The RocksDB index, which gives the oldest instead, goes on after this entry. */
      lastKey: optional(string),
    },
  },
  { body: Body.storedMessages },
)

/** The message at a position of the commit log. Refused with code 1 when there is none. */
export const ViewMessage = Request.make(
  "ViewMessage",
  33,
  { header: { offset: long, topic: optional(string) } },
  { body: Body.storedMessages },
)
