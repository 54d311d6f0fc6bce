/** Lite topics, which RocketMQ has from 5.5: ordered channels inside a topic, each made by its first message. */
import * as Schema from "effect/Schema"
import * as Body from "../Body.ts"
import { boolean, int, optional, string } from "../Field.ts"
import * as Request from "../Request.ts"
import { ResponseCode } from "../ResponseCode.ts"

/** A broker's settings, as lines of `name=value`. */
export const GetBrokerSettings = Request.make("GetBrokerSettings", 26, {}, { body: Body.bytes })

const Change = Schema.Struct({
  /** `COMPLETE_ADD` replaces the whole set, and renews it. Only `PARTIAL_ADD` takes a lite topic from another member. */
  action: Schema.Literals(["PARTIAL_ADD", "PARTIAL_REMOVE", "COMPLETE_ADD", "COMPLETE_REMOVE"]),
  clientId: Schema.String,
  group: Schema.String,
  topic: Schema.String,
  liteTopicSet: Schema.Array(Schema.String),
})

export type LiteAction = (typeof Change.Type)["action"]

/** Changes which lite topics a client id reads. A broker forgets them when it restarts, and after 3 minutes. */
export const SubscribeLite = Request.make("SubscribeLite", 200071, {
  body: Body.json(Schema.Struct({ subscriptionSet: Schema.Array(Change) })),
})

const reader = { clientId: string, consumerGroup: string, topic: string, pollTime: int, bornTime: int }

/** Takes a batch from each lite topic that has a wake-up queued for this client id. The batch then blocks its lite topic. */
export const PopLite = Request.make(
  "PopLite",
  200070,
  { header: { ...reader, maxMsgNum: int, invisibleTime: int, attemptId: string } },
  {
    header: { popTime: optional(int) },
    body: Body.storedMessages,
    codes: [ResponseCode.PollingFull, ResponseCode.PollingTimeout],
  },
)

/** Waits until a wake-up is queued, and takes nothing. */
export const AwaitLite = Request.make(
  "AwaitLite",
  200054,
  { header: { ...reader, queueId: int, isLiteConsumer: boolean } },
  { header: { hasMsg: boolean } },
)

const popped = {
  consumerGroup: string,
  topic: string,
  liteTopic: string,
  /** Always 0. */
  queueId: int,
  /** In the lite topic, not in its parent's queue. */
  offset: int,
  /** `offset popTime invisibleTime 999 0 brokerName 0 offset` */
  extraInfo: string,
}

/** Acknowledges one message. After a restart, a broker commits past all before it too. */
export const AckLite = Request.make("AckLite", 200051, { header: popped })

/** Sets for how long a message blocks its lite topic. With `suspend`, it does so for the whole batch. */
export const ChangeLiteInvisibility = Request.make("ChangeLiteInvisibility", 200053, {
  header: { ...popped, invisibleTime: int, suspend: optional(boolean) },
})

/** Queues a wake-up for each lite topic that has a backlog, as far as there is room. */
export const DispatchLite = Request.make("DispatchLite", 200079, { header: { group: string, clientId: string } })

/** From the broker: another member of an exclusive group has taken this lite topic. */
export const LiteTopicLost = Request.make("LiteTopicLost", 200073, {
  header: { clientId: string, consumerGroup: string, liteTopic: string },
})
