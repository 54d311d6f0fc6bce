import { autoCreateKey, retryTopic } from "../../protocol/names.ts"
import { encodeOffsetId } from "../../protocol/OffsetId.ts"
import { decodeProperties, encodeProperties, Property } from "../../protocol/Properties.ts"
import type { Input } from "../../protocol/Request.ts"
import type { Send } from "../../protocol/requests/send.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import { SysFlag } from "../../protocol/SysFlag.ts"
import type { Place } from "./Receipt.ts"

// These would delay the copy, hold it for a transaction, or vouch for bytes that it no longer has.
const leftBehind = /^(DELAY|TIMER_.*|TRAN_MSG|POP_CK.*|__CRC32#|WAIT)$/

/**
 * A send that the broker diverts to the group's dead-letter topic, which it creates if need be. `SendBack` will not do:
 * it would record the POP retry topic as the message's own, and a redrive would then reach no handler.
 */
export const toDeadLetter = (stored: StoredMessage, place: Place): Input<typeof Send> => {
  const offsetId = encodeOffsetId(stored.storeHost, stored.commitLogOffset)
  const kept = Object.entries(decodeProperties(stored.properties)).filter(([name]) => !leftBehind.test(name))
  return {
    producerGroup: place.consumerGroup,
    topic: retryTopic(place.consumerGroup),
    brokerName: place.brokerName,
    defaultTopic: autoCreateKey,
    defaultTopicQueueNums: 1,
    queueId: 0,
    sysFlag: stored.sysFlag & (SysFlag.Compressed | SysFlag.CodecMask),
    bornTimestamp: stored.bornTimestamp,
    flag: stored.flag,
    properties: encodeProperties({
      [Property.Id]: offsetId,
      [Property.OriginMessageId]: offsetId,
      ...Object.fromEntries(kept),
      [Property.RetryTopic]: place.topic,
    }),
    reconsumeTimes: stored.reconsumeTimes + 1,
    maxReconsumeTimes: 0,
    body: stored.body,
  }
}
