import * as Schema from "effect/Schema"
import * as Body from "../Body.ts"
import * as Request from "../Request.ts"

const queues = {
  body: Body.json(
    Schema.Struct({ clientId: Schema.String, consumerGroup: Schema.String, mqSet: Schema.Array(Body.Queue) }),
  ),
}

/** Takes or renews locks, for 60 seconds. The reply lists those granted. */
export const LockQueues = Request.make("LockQueues", 41, queues, {
  body: Body.json(Schema.Struct({ lockOKMQSet: Schema.Array(Body.Queue) })),
})

/** Releases an ordered member's locks. */
export const UnlockQueues = Request.make("UnlockQueues", 42, queues)
