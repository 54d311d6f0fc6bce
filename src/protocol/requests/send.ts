import * as Body from "../Body.ts"
import { boolean, int, named, optional, string } from "../Field.ts"
import * as Request from "../Request.ts"
import { ResponseCode } from "../ResponseCode.ts"

const message = {
  producerGroup: string,
  topic: string,
  defaultTopic: string,
  defaultTopicQueueNums: int,
  queueId: int,
  sysFlag: int,
  bornTimestamp: int,
  flag: int,
  properties: optional(string),
  reconsumeTimes: optional(int),
  unitMode: optional(boolean),
  maxReconsumeTimes: optional(int),
  /** This, and not the request code, makes the body a batch. */
  batch: optional(boolean),
}

// The newer requests name the same fields a, b, c... in this order.
const lettered = Object.fromEntries(
  Object.entries({ ...message, brokerName: optional(string) }).map(([name, field], index) => [
    name,
    named(String.fromCharCode(97 + index), field),
  ]),
) as typeof message & { readonly brokerName: typeof message.properties }

const stored = {
  header: {
    /** The offset id; for a batch, one per item, joined by commas. */
    msgId: string,
    queueId: int,
    queueOffset: int,
    transactionId: optional(string),
    recallHandle: optional(string),
    region: named("MSG_REGION", optional(string)),
    traceOn: named("TRACE_ON", optional(boolean)),
  },
  codes: [ResponseCode.FlushDiskTimeout, ResponseCode.SlaveNotAvailable, ResponseCode.FlushSlaveTimeout],
}

/** One message or a batch. */
export const Send = Request.make("Send", 310, { header: lettered, body: Body.bytes }, stored)

/** The Java client's batch. We use `Send`, because RocketMQ 4 checks no topic permission on this code. */
export const SendBatch = Request.make("SendBatch", 320, { header: lettered, body: Body.bytes }, stored)

/** `Send` with long field names, as the Go client writes it. */
export const SendLongForm = Request.make("SendLongForm", 10, { header: message, body: Body.bytes }, stored)

/** The answer to a request message, which the broker passes on as `PushReply`. */
export const SendReply = Request.make("SendReply", 325, { header: lettered, body: Body.bytes })

/** From the broker. */
export const PushReply = Request.make("PushReply", 326, {
  header: { ...message, bornHost: string, storeHost: string, storeTimestamp: int },
  body: Body.bytes,
})

/** Takes back a timed message. RocketMQ 5 only. */
export const Recall = Request.make(
  "Recall",
  370,
  {
    header: {
      producerGroup: optional(string),
      topic: string,
      recallHandle: string,
      brokerName: named("bname", optional(string)),
    },
  },
  { header: { msgId: string } },
)
