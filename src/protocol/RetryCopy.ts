import { delayLevelMillis } from "./delayLevels.ts"
import { autoCreateKey, retryTopic } from "./names.ts"
import { encodeOffsetId } from "./OffsetId.ts"
import { decodeProperties, encodeProperties, Property } from "./Properties.ts"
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

export const longestLevelMillis: number = Math.max(...delayLevelMillis)

// These would delay the copy, hold it for a transaction, put it in a lite topic, or vouch for bytes that it no longer has.
const leftBehind = /^(DELAY|TIMER_.*|TRAN_MSG|POP_CK.*|__CRC32#|WAIT|__LITE_TOPIC|INNER_MULTI_.*|__RETRY_WAIT_MS)$/

/** The lowest delay level that is long enough, or else the highest. */
export const levelFor = (millis: number): number =>
  delayLevelMillis.findIndex((level) => level >= millis) + 1 || delayLevelMillis.length

/** How much longer a message from the retry topic must wait, because its `retryAfter` was longer than any level. */
export const waitLeft = (stored: StoredMessage): number => Number(propertyOf(stored, Property.RetryWaitMillis)) || 0

const toCopy = (stored: StoredMessage, from: ReadFrom, added: Readonly<Record<string, string>>): Input<typeof Send> => {
  const offsetId = encodeOffsetId(stored.storeHost, stored.commitLogOffset)
  const kept = Object.entries(decodeProperties(stored.properties)).filter(([name]) => !leftBehind.test(name))
  return {
    producerGroup: from.consumerGroup,
    topic: retryTopic(from.consumerGroup),
    brokerName: from.brokerName,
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
      [Property.RetryTopic]: from.topic,
      ...added,
    }),
    body: stored.body,
  }
}

/**
 * A send that the broker diverts to the group's dead-letter topic, which it creates if need be. `SendBack` will not do
 * for POP: it would record the POP retry topic as the message's own, and a redrive would then reach no handler.
 */
export const toDeadLetter = (stored: StoredMessage, from: ReadFrom): Input<typeof Send> => ({
  ...toCopy(stored, from, {}),
  reconsumeTimes: stored.reconsumeTimes + 1,
  maxReconsumeTimes: 0,
})

/** A send to the group's retry topic that waits as much of `millis` as one level can, and carries the rest. */
export const toDelayedRetry = (
  stored: StoredMessage,
  from: ReadFrom,
  millis: number,
  reconsumeTimes: number,
): Input<typeof Send> => ({
  ...toCopy(stored, from, {
    [Property.DelayLevel]: String(levelFor(millis)),
    ...(millis > longestLevelMillis && { [Property.RetryWaitMillis]: String(millis - longestLevelMillis) }),
  }),
  reconsumeTimes,
  maxReconsumeTimes: 2 ** 31 - 1,
})
