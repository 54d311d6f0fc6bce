import * as Schema from "effect/Schema"
import * as Body from "../Body.ts"
import { named, optional, string } from "../Field.ts"
import * as Request from "../Request.ts"

/** One topic and its filter, as a heartbeat carries them. */
export const SubscriptionData = Schema.Struct({
  classFilterMode: Schema.optional(Schema.Boolean),
  codeSet: Schema.Array(Schema.Int),
  /** `TAG` or `SQL92`. */
  expressionType: Schema.String,
  subString: Schema.String,
  /** The group's filter for a topic is the one with the highest version. */
  subVersion: Body.Long,
  tagsSet: Schema.Array(Schema.String),
  topic: Schema.String,
})
export type SubscriptionData = typeof SubscriptionData.Type

/** One consumer group in a heartbeat. */
export const ConsumerData = Schema.Struct({
  consumeFromWhere: Schema.String,
  /** `CONSUME_PASSIVELY`, `CONSUME_ACTIVELY` or `CONSUME_POP`. */
  consumeType: Schema.String,
  groupName: Schema.String,
  /** `CLUSTERING` or `BROADCASTING`. */
  messageModel: Schema.String,
  subscriptionDataSet: Schema.Array(SubscriptionData),
  unitMode: Schema.optional(Schema.Boolean),
})
export type ConsumerData = typeof ConsumerData.Type

/** Makes the connection that carries it a member of these groups, for 120 seconds. */
export const Heartbeat = Request.make("Heartbeat", 34, {
  body: Body.json(
    Schema.Struct({
      clientID: Schema.String,
      consumerDataSet: Schema.Array(ConsumerData),
      producerDataSet: Schema.Array(Schema.Struct({ groupName: Schema.String })),
    }),
  ),
})

/** A client leaves a group. */
export const Unregister = Request.make("Unregister", 35, {
  header: { clientID: string, producerGroup: optional(string), consumerGroup: optional(string) },
})

/** Refused with code 1 when the group has no member. */
export const GetMembers = Request.make(
  "GetMembers",
  38,
  { header: { consumerGroup: string, brokerName: named("bname", optional(string)) } },
  { body: Body.json(Schema.Struct({ consumerIdList: Schema.Array(Schema.String) })) },
)

/** From the broker, one-way. */
export const MembersChanged = Request.make("MembersChanged", 40, { header: { consumerGroup: string } })

/** Asks whether the broker can run a filter. With none it does nothing, which makes it the cheapest probe. */
export const CheckFilter = Request.make("CheckFilter", 46, {
  body: Body.json(
    Schema.Struct({
      clientId: Schema.optional(Schema.String),
      group: Schema.optional(Schema.String),
      subscriptionData: Schema.optional(SubscriptionData),
    }),
  ),
})

/** A group's members and the filters that the broker holds for it. Refused with code 206 when it has none. */
export const GetConsumerConnections = Request.make(
  "GetConsumerConnections",
  203,
  { header: { consumerGroup: string } },
  {
    body: Body.json(
      Schema.Struct({
        connectionSet: Schema.Array(
          Schema.Struct({
            clientAddr: Schema.String,
            clientId: Schema.String,
            language: Schema.optional(Schema.String),
            version: Schema.Int,
          }),
        ),
        consumeFromWhere: Schema.optional(Schema.String),
        consumeType: Schema.optional(Schema.String),
        messageModel: Schema.optional(Schema.String),
        subscriptionTable: Schema.Record(Schema.String, SubscriptionData),
      }),
    ),
  },
)
