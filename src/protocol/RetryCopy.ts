import { delayLevelMillis } from "./delayLevels.ts"
import { autoCreateKey, retryTopic } from "./names.ts"
import { encodeOffsetId } from "./OffsetId.ts"
import { decodeProperties, encodeProperties, isSystemProperty, Property } from "./Properties.ts"
import type { Input } from "./Request.ts"
import type { Send } from "./requests/send.ts"
import { propertyOf, type StoredMessage } from "./StoredMessage.ts"
import { SysFlag } from "./SysFlag.ts"

/** A group, the topic that it read a message from, and that message's broker, by wire names. */
export interface ReadFrom {
  readonly consumerGroup: string
  readonly topic: string
  readonly brokerName: string
}

/** What is to become of a message that a group has not handled. */
export interface Copy extends ReadFrom {
  /** How many attempts it has used. */
  readonly reconsumeTimes: number
  /** Undefined for a dead letter. */
  readonly delayLevel: number | undefined
  readonly properties: Readonly<Record<string, string>>
}

/** The reason of a dead letter whose body did not match its checksum. The copy's own checksum says nothing of that. */
export const damagedBody = "the body is damaged"

export const longestLevelMillis: number = Math.max(...delayLevelMillis)

// These would delay the copy, hold it for a transaction, put it in a lite topic, vouch for bytes that it no longer has,
// or describe an earlier copy.
const leftBehind =
  /^(DELAY|TIMER_.*|TRAN_MSG|POP_CK.*|__CRC32#|WAIT|__LITE_TOPIC|INNER_.*|__RETRY_WAIT_MS|__DEAD_LETTER_REASON)$/

/** The lowest delay level that is long enough, or else the highest. */
export const levelFor = (millis: number): number =>
  delayLevelMillis.findIndex((level) => level >= millis) + 1 || delayLevelMillis.length

/** How much longer a message from the retry topic must wait, because its `retryAfter` was longer than any level. */
export const waitLeft = (stored: StoredMessage): number => Number(propertyOf(stored, Property.RetryWaitMillis)) || 0

/**
 * A send to queue 0 of the group's retry topic. With no attempts allowed, the broker moves it to the dead-letter topic,
 * which it creates if need be.
 */
export const toSend = (stored: StoredMessage, copy: Copy): Input<typeof Send> => {
  const offsetId = encodeOffsetId(stored.storeHost, stored.commitLogOffset)
  const kept = Object.entries(decodeProperties(stored.properties)).filter(
    ([name]) => !(leftBehind.test(name) && isSystemProperty(name)),
  )
  const liteTopic = propertyOf(stored, Property.LiteTopic)
  return {
    producerGroup: copy.consumerGroup,
    topic: retryTopic(copy.consumerGroup),
    brokerName: copy.brokerName,
    defaultTopic: autoCreateKey,
    defaultTopicQueueNums: 1,
    queueId: 0,
    sysFlag: stored.sysFlag & (SysFlag.Compressed | SysFlag.CodecMask),
    bornTimestamp: stored.bornTimestamp,
    flag: stored.flag,
    reconsumeTimes: copy.reconsumeTimes,
    maxReconsumeTimes: copy.delayLevel === undefined ? 0 : 2 ** 31 - 1,
    properties: encodeProperties({
      [Property.Id]: offsetId,
      [Property.OriginMessageId]: offsetId,
      ...Object.fromEntries(kept),
      ...(liteTopic !== undefined && { [Property.FirstLiteTopic]: liteTopic }),
      [Property.RetryTopic]: copy.topic,
      ...(copy.delayLevel !== undefined && { [Property.DelayLevel]: String(copy.delayLevel) }),
      ...copy.properties,
    }),
    body: stored.body,
  }
}
