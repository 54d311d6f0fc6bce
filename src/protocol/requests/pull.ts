import * as Body from "../Body.ts"
import { boolean, int, long, named, optional, string } from "../Field.ts"
import * as Request from "../Request.ts"
import { ResponseCode } from "../ResponseCode.ts"

/** The bits of a pull's `sysFlag`. */
export const PullFlag = { Commit: 1, LongPoll: 2, OwnFilter: 4, Lite: 16 } as const

// A 5.x proxy needs it to find the broker.
const brokerName = named("bname", optional(string))

/** Reads one queue from an offset, and can wait for a message. */
export const Pull = Request.make(
  "Pull",
  11,
  {
    header: {
      consumerGroup: string,
      topic: string,
      queueId: int,
      queueOffset: int,
      maxMsgNums: int,
      sysFlag: int,
      commitOffset: int,
      suspendTimeoutMillis: int,
      subVersion: long,
      subscription: optional(string),
      expressionType: optional(string),
      brokerName,
    },
  },
  {
    header: {
      nextBeginOffset: int,
      minOffset: int,
      maxOffset: int,
      suggestWhichBrokerId: int,
      /** Only a proxy adds it. */
      traceOn: named("TRACE_ON", optional(boolean)),
    },
    body: Body.storedMessages,
    codes: [ResponseCode.PullNotFound, ResponseCode.PullRetryImmediately, ResponseCode.PullOffsetMoved],
  },
)

/** The same request under RocketMQ 5's second code for it. */
export const LitePull: typeof Pull = {
  ...Pull,
  name: "LitePull",
  code: 361,
  encode: (input) => ({ ...Pull.encode(input), code: 361 }),
}

/** Asks the broker to copy a stored message to the group's retry or dead-letter topic. */
export const SendBack = Request.make("SendBack", 36, {
  header: {
    group: string,
    /** In the commit log. */
    offset: long,
    /** 0 lets the broker choose, and below 0 means the dead-letter topic. */
    delayLevel: int,
    maxReconsumeTimes: optional(int),
    originMsgId: optional(string),
    originTopic: optional(string),
    unitMode: optional(boolean),
    brokerName,
  },
})
