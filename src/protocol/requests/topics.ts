import * as Schema from "effect/Schema"
import * as Body from "../Body.ts"
import { boolean, int, optional, string } from "../Field.ts"
import * as Request from "../Request.ts"

/** Creates a topic on one broker, or changes it. */
export const CreateTopic = Request.make("CreateTopic", 17, {
  header: {
    topic: string,
    defaultTopic: string,
    readQueueNums: int,
    writeQueueNums: int,
    perm: int,
    topicFilterType: string,
    topicSysFlag: optional(int),
    order: boolean,
    /** RocketMQ 5 only, such as `+message.type=FIFO`. */
    attributes: optional(string),
  },
})

/** Deletes a topic and its queues on one broker. The route stays until `DeleteRoute`. */
export const DeleteTopic = Request.make("DeleteTopic", 215, { header: { topic: string } })

/** To a NameServer. */
export const DeleteRoute = Request.make("DeleteRoute", 216, { header: { topic: string } })

/** To a NameServer. */
export const ListTopics = Request.make(
  "ListTopics",
  206,
  {},
  { body: Body.json(Schema.Struct({ topicList: Schema.Array(Schema.String) })) },
)

const QueueStats = Schema.Struct({ lastUpdateTimestamp: Schema.Int, maxOffset: Schema.Int, minOffset: Schema.Int })

/** RocketMQ 4 lists only the write queues. */
export const GetTopicStats = Request.make(
  "GetTopicStats",
  202,
  { header: { topic: string } },
  { body: Body.json(Schema.Struct({ offsetTable: Body.QueueTable(QueueStats) })) },
)

/** The groups that subscribe to a topic now, or have an offset in it. */
export const GetTopicGroups = Request.make(
  "GetTopicGroups",
  300,
  { header: { topic: string } },
  { body: Body.json(Schema.Struct({ groupList: Schema.Array(Schema.String) })) },
)

/** A topic's own settings on one broker. A route shows its permission masked by the broker's. */
export const TopicConfig = Schema.Struct({
  readQueueNums: Schema.Int,
  writeQueueNums: Schema.Int,
  perm: Schema.Int,
  topicSysFlag: Schema.Int,
  topicFilterType: Schema.String,
  order: Schema.Boolean,
  attributes: Schema.optional(Schema.Record(Schema.String, Schema.String)),
})
export type TopicConfig = typeof TopicConfig.Type

/** RocketMQ 5 only. */
export const GetTopicConfig = Request.make(
  "GetTopicConfig",
  351,
  { header: { topic: string } },
  { body: Body.json(TopicConfig) },
)

/** Every topic of a broker, which is the only way to read one's settings on RocketMQ 4. */
export const GetAllTopicConfigs = Request.make(
  "GetAllTopicConfigs",
  21,
  {},
  { body: Body.json(Schema.Struct({ topicConfigTable: Schema.Record(Schema.String, TopicConfig) })) },
)

/** Changes a running broker's settings. The body is lines such as `brokerPermission=4`. */
export const UpdateBrokerConfig = Request.make("UpdateBrokerConfig", 25, { body: Body.bytes })

/** A broker's own figures, such as `commitLogDiskRatio`. */
export const GetBrokerStats = Request.make(
  "GetBrokerStats",
  28,
  {},
  { body: Body.json(Schema.Struct({ table: Schema.Record(Schema.String, Schema.String) })) },
)
