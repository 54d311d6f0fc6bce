import { LockQueues, UnlockQueues } from "../../protocol/requests/locks.ts"
import type { Broker } from "../broker/broker.ts"
import { type Family, handle } from "../server/handler.ts"

/** Queue locks. They are advisory: pulls and commits ignore them. */
export const locks: Family<Broker> = (broker) => [
  handle(LockQueues, ({ body: { clientId, consumerGroup, mqSet } }) => {
    const lockOKMQSet = mqSet.filter((queue) => broker.locks.take(consumerGroup, queue, clientId))
    return LockQueues.encodeReply({ body: { lockOKMQSet } })
  }),

  handle(UnlockQueues, ({ body: { clientId, consumerGroup, mqSet } }) => {
    for (const queue of mqSet) broker.locks.release(consumerGroup, queue, clientId)
    return UnlockQueues.encodeReply({})
  }),
]
