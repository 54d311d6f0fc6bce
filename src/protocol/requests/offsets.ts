import * as Schema from "effect/Schema"
import * as Body from "../Body.ts"
import { boolean, int, named, optional, string } from "../Field.ts"
import * as Request from "../Request.ts"

const queue = { topic: string, queueId: int, brokerName: named("bname", optional(string)) }
const offset = { header: { offset: int } }

/** Refused with code 22 when nothing is stored, but RocketMQ 4 answers 0 for a young queue. */
export const QueryOffset = Request.make(
  "QueryOffset",
  14,
  { header: { ...queue, consumerGroup: string, setZeroIfNotFound: optional(boolean) } },
  offset,
)

/** Stores a group's offset in one queue. */
export const CommitOffset = Request.make("CommitOffset", 15, {
  header: { ...queue, consumerGroup: string, commitOffset: int },
})

/** Past the end, RocketMQ 4 answers with the last message and 5 with the end. */
export const SearchOffset = Request.make("SearchOffset", 29, { header: { ...queue, timestamp: int } }, offset)

/** The offset that a queue's next message will get. */
export const GetMaxOffset = Request.make("GetMaxOffset", 30, { header: queue }, offset)

/** The offset of a queue's oldest message. */
export const GetMinOffset = Request.make("GetMinOffset", 31, { header: queue }, offset)

/** When a queue's oldest message was stored. */
export const GetEarliestStoreTime = Request.make(
  "GetEarliestStoreTime",
  32,
  { header: queue },
  { header: { timestamp: int } },
)

/** Every offset that a broker stores, by `topic@group` and queue id. Only this tells a stored 0 from none on RocketMQ 4. */
export const GetAllOffsets = Request.make(
  "GetAllOffsets",
  43,
  {},
  {
    body: Body.json(
      Schema.Struct({ offsetTable: Schema.Record(Schema.String, Schema.Record(Schema.String, Body.Long)) }),
    ),
  },
)
