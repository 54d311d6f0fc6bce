import * as Schema from "effect/Schema"
import * as Body from "../Body.ts"
import { boolean, int, optional, string } from "../Field.ts"
import * as Request from "../Request.ts"

/** A consumer group's settings on one broker. */
export const GroupConfig = Schema.Struct({
  /** RocketMQ 5 only. In `CreateGroup` each name has a sign: `+` sets it, and `-` removes it. */
  attributes: Schema.optional(Schema.Record(Schema.String, Schema.String)),
  consumeEnable: Schema.optional(Schema.Boolean),
  groupName: Schema.String,
  retryMaxTimes: Schema.optional(Schema.Int),
  /** With 0, the broker accepts a message that is sent back and discards it. */
  retryQueueNums: Schema.optional(Schema.Int),
})
export type GroupConfig = typeof GroupConfig.Type

/** Creates a group on one broker, or replaces its settings. */
export const CreateGroup = Request.make("CreateGroup", 200, { body: Body.json(GroupConfig) })

/** The only way to look for a group that does not create it. */
export const ListGroups = Request.make(
  "ListGroups",
  201,
  {},
  { body: Body.json(Schema.Struct({ subscriptionGroupTable: Schema.Record(Schema.String, GroupConfig) })) },
)

/** RocketMQ 4 reads `removeOffset`, and 5 `cleanOffset`. */
export const DeleteGroup = Request.make("DeleteGroup", 207, {
  header: { groupName: string, removeOffset: optional(boolean), cleanOffset: optional(boolean) },
})

const ProgressSchema = Schema.Struct({
  brokerOffset: Schema.Int,
  /** 0 when none is stored. */
  consumerOffset: Schema.Int,
  /** When the message before `consumerOffset` was stored, or 0. */
  lastTimestamp: Schema.Int,
})
/** A group's place in one queue. */
export type Progress = typeof ProgressSchema.Type

/** Without a topic, covers those in which the group has an offset on this broker. */
export const GetConsumeStats = Request.make(
  "GetConsumeStats",
  208,
  { header: { consumerGroup: string, topic: optional(string) } },
  { body: Body.json(Schema.Struct({ offsetTable: Body.QueueTable(ProgressSchema) })) },
)

/**
 * RocketMQ 5 moves one queue to `offset`. RocketMQ 4 ignores those two fields: it looks up `timestamp` (-1 is the end)
 * in every queue and tells the members, refusing with code 206 if there are none, and 1 if a queue has no offset.
 */
export const ResetGroup = Request.make(
  "ResetGroup",
  222,
  {
    header: {
      topic: string,
      group: string,
      timestamp: int,
      isForce: boolean,
      queueId: optional(int),
      offset: optional(int),
    },
  },
  { body: Body.json(Schema.Struct({ offsetTable: Body.QueueTable(Schema.Int) })) },
)

/** `AskMember`, for the queues that the member holds. */
export const AskMemberQueues = Request.make(
  "AskMemberQueues",
  307,
  { header: { consumerGroup: string, clientId: string, jstackEnable: boolean } },
  // RocketMQ's spelling.
  {
    body: Body.json(
      Schema.Struct({ mqTable: Body.QueueTable(Schema.Struct({ droped: Schema.optional(Schema.Boolean) })) }),
    ),
  },
)
