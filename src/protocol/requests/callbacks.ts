/** What a broker asks of a consumer, on behalf of an admin tool. */
import * as Schema from "effect/Schema"
import * as Body from "../Body.ts"
import { boolean, int, optional, string } from "../Field.ts"
import * as Request from "../Request.ts"
import { SubscriptionData } from "./membership.ts"

/** One-way. It lists all the queues of the broker that sends it, whoever owns them. */
export const ResetConsumerOffsets = Request.make("ResetConsumerOffsets", 220, {
  header: { topic: string, group: string, timestamp: int, isForce: optional(boolean) },
  body: Body.json(Schema.Struct({ offsetTable: Body.QueueTable(Schema.Int) })),
})

/** A broker asks a member for its offsets in one topic. */
export const GetConsumerStatus = Request.make(
  "GetConsumerStatus",
  221,
  { header: { topic: string, group: string } },
  { body: Body.json(Schema.Struct({ messageQueueTable: Body.QueueTable(Schema.Int) })) },
)

/** What a member tells admin tools about one queue. */
export const QueueInfo = Schema.Struct({
  commitOffset: Schema.Int,
  cachedMsgMinOffset: Schema.Int,
  cachedMsgMaxOffset: Schema.Int,
  cachedMsgCount: Schema.Int,
  cachedMsgSizeInMiB: Schema.Int,
  locked: Schema.Boolean,
  tryUnlockTimes: Schema.Int,
  lastLockTimestamp: Schema.Int,
  /** RocketMQ's spelling. */
  droped: Schema.Boolean,
  lastPullTimestamp: Schema.Int,
  lastConsumeTimestamp: Schema.Int,
})
export type QueueInfo = typeof QueueInfo.Type

/** A broker asks a member for its settings, subscriptions and queues. */
export const GetRunningInfo = Request.make(
  "GetRunningInfo",
  307,
  { header: { consumerGroup: string, clientId: string, jstackEnable: optional(boolean) } },
  {
    body: Body.json(
      Schema.Struct({
        properties: Schema.Record(Schema.String, Schema.Unknown),
        subscriptionSet: Schema.Array(SubscriptionData),
        mqTable: Body.QueueTable(QueueInfo),
      }),
    ),
  },
)

/** Runs the handler on one message, outside the group's progress. */
export const ConsumeDirectly = Request.make(
  "ConsumeDirectly",
  309,
  {
    header: {
      consumerGroup: string,
      clientId: optional(string),
      msgId: optional(string),
      brokerName: optional(string),
    },
    body: Body.storedMessages,
  },
  {
    body: Body.json(
      Schema.Struct({
        order: Schema.Boolean,
        autoCommit: Schema.Boolean,
        /** `CR_SUCCESS`, `CR_LATER` or `CR_THROW_EXCEPTION`. */
        consumeResult: Schema.String,
        remark: Schema.optional(Schema.String),
        spentTimeMills: Schema.Int,
      }),
    ),
  },
)

/** `GetRunningInfo` as a client asks it of a broker, which passes it on. It reads only what every language's answer has. */
export const AskMember = Request.make(
  "AskMember",
  GetRunningInfo.code,
  { header: { consumerGroup: string, clientId: string, jstackEnable: boolean } },
  {
    body: Body.json(
      Schema.Struct({
        properties: Schema.Record(Schema.String, Schema.Unknown),
        subscriptionSet: Schema.Array(
          Schema.Struct({
            expressionType: Schema.optional(Schema.String),
            subString: Schema.optional(Schema.String),
            topic: Schema.String,
          }),
        ),
      }),
    ),
  },
)
