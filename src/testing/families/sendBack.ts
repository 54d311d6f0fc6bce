import { retryTopic } from "../../protocol/names.ts"
import { encodeOffsetId } from "../../protocol/OffsetId.ts"
import { decodeProperties, Property } from "../../protocol/Properties.ts"
import { SendBack } from "../../protocol/requests/pull.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { Broker } from "../broker/broker.ts"
import { deadLetter, storeAtLevel, withProperties } from "../broker/delivery.ts"
import { type Family, handle, Refusal } from "../server/handler.ts"

// A first retry waits at this level, and each later one at the next.
const firstLevel = 3

/** A failed message's way to its group's retry topic, and in the end to its dead-letter topic. */
export const sendBack: Family<Broker> = (broker) => [
  handle(SendBack, ({ delayLevel, group, maxReconsumeTimes, offset, originTopic }) => {
    const { retryMaxTimes, retryQueueNums } = broker.requireGroup(group)
    if (broker.isSlave) throw new Refusal(ResponseCode.SystemError, "SERVICE_NOT_AVAILABLE")
    if (retryQueueNums <= 0) return SendBack.encodeReply({})
    const topic = retryTopic(group)
    broker.ensureTopic(topic, retryQueueNums)
    const failed = broker.store.at(offset)
    if (failed === undefined) throw new Refusal(ResponseCode.SystemError, `look message by offset failed, ${offset}`)

    const properties = decodeProperties(failed.properties)
    const noted = withProperties(failed, {
      [Property.RetryTopic]: properties[Property.RetryTopic] ?? failed.topic,
      [Property.OriginMessageId]: properties[Property.OriginMessageId] ?? encodeOffsetId(failed.storeHost, offset),
      [Property.Wait]: "false",
    })
    const queueId = broker.world.random(retryQueueNums)
    const copy = { ...noted, topic, queueId, reconsumeTimes: failed.reconsumeTimes + 1 }
    if (delayLevel < 0 || failed.reconsumeTimes >= (maxReconsumeTimes ?? retryMaxTimes)) {
      if (broker.is5 && originTopic === undefined) {
        throw new Refusal(ResponseCode.SystemError, "a dead letter needs its originTopic")
      }
      deadLetter(broker, withProperties(copy, { [Property.DelayLevel]: "0" }), group)
    } else {
      storeAtLevel(broker, copy, delayLevel || firstLevel + failed.reconsumeTimes)
    }
    return SendBack.encodeReply({})
  }),
]
