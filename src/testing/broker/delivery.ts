/** The ways in which a message waits in one of the broker's own topics before it reaches its queue. */
import { deadLetterTopic } from "../../protocol/names.ts"
import { decodeProperties, encodeProperties, Property } from "../../protocol/Properties.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { Refusal } from "../server/handler.ts"
import { type Broker, scheduleTopic } from "./broker.ts"
import type { Draft, Entry } from "./store.ts"

export const timerTopic = "rmq_sys_wheel_timer"
const maxTimerMillis = 3 * 24 * 3_600_000

/** A copy with these properties set, or removed where the value is undefined. */
export const withProperties = (draft: Draft, changes: Readonly<Record<string, string | undefined>>): Draft => {
  const entries = Object.entries({ ...decodeProperties(draft.properties), ...changes })
  const kept = entries.filter((entry): entry is [string, string] => entry[1] !== undefined)
  return { ...draft, properties: encodeProperties(Object.fromEntries(kept)) }
}

/** Stores a message in a holding topic, with a note of where it belongs. */
export const park = (broker: Broker, draft: Draft, topic: string, queueId: number): Entry => {
  const noted = withProperties(draft, { [Property.RealTopic]: draft.topic, [Property.RealQueueId]: `${draft.queueId}` })
  return broker.append({ ...noted, topic, queueId })
}

/** A parked message, addressed to where it belongs. */
export const unparked = (entry: Draft): Draft => {
  const properties = decodeProperties(entry.properties)
  return { ...entry, topic: properties[Property.RealTopic] ?? "", queueId: Number(properties[Property.RealQueueId]) }
}

/** Stores a message now, or after the delay of its level if that is above 0. */
export const storeAtLevel = (broker: Broker, draft: Draft, wanted: number): Entry => {
  const { delayLevels } = broker.world.settings
  const level = Math.min(wanted, delayLevels.length)
  const delay = delayLevels[level - 1]
  if (delay === undefined) return broker.append(draft)
  const entry = park(broker, withProperties(draft, { [Property.DelayLevel]: `${level}` }), scheduleTopic, level - 1)
  broker.hold(entry, delay, () => broker.append(unparked(entry)))
  return entry
}

/** The time that a message's timer properties ask for, if it has any. */
export const timerOf = (properties: Readonly<Record<string, string>>, now: number): number | undefined => {
  const { TIMER_DELAY_MS: millis, TIMER_DELAY_SEC: seconds, [Property.DeliverAt]: time } = properties
  const text = seconds ?? millis ?? time
  if (text === undefined) return undefined
  const at = seconds === undefined ? (millis === undefined ? 0 : now) + Number(text) : now + Number(text) * 1000
  if (Number.isInteger(at) && at - now <= maxTimerMillis) return at
  throw new Refusal(
    ResponseCode.MessageIllegal,
    `timer message illegal, the delay time should not be bigger than the max delay ${maxTimerMillis}ms`,
  )
}

export const storeUntil = (broker: Broker, draft: Draft, time: number): Entry => {
  const entry = park(broker, draft, timerTopic, 0)
  broker.hold(entry, time - broker.now(), () => broker.append(unparked(entry)))
  return entry
}

/** Stores a message in a group's dead-letter topic, which appears on first use. */
export const deadLetter = (broker: Broker, draft: Draft, group: string): Entry => {
  const topic = deadLetterTopic(group)
  broker.ensureTopic(topic, 1)
  return broker.append({ ...draft, topic, queueId: 0 })
}
