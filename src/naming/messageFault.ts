import * as DateTime from "effect/DateTime"
import { InvalidMessageError } from "../model/errors.ts"
import type { Message, ReceivedMessage } from "../model/Message.ts"
import { nearestName } from "../model/nearestName.ts"
import { kindOf } from "../model/optionError.ts"
import { isPlainObject } from "../model/options.ts"
import { refusalOf } from "../model/refusal.ts"
import { delayLevelMillis } from "../protocol/delayLevels.ts"
import { liteTopicFault } from "../protocol/LiteTopic.ts"
import { isSystemProperty, maxPropertiesSize, Property } from "../protocol/Properties.ts"
import { javaTrim } from "../protocol/Tags.ts"

type Fault = InvalidMessageError | undefined

// The rest is room for what this client and the broker add. A message that filled it could be stored but never retried.
const maxOwnPropertiesSize = maxPropertiesSize - 1024
const maxDelayLevel = delayLevelMillis.length

const fault = (field: string, reason: string): InvalidMessageError => new InvalidMessageError({ field, reason })

const optionalFields = [
  "tag",
  "keys",
  "properties",
  "orderKey",
  "queue",
  "liteTopic",
  "priority",
  "delayLevel",
  "deliverAt",
  "flag",
] as const
const fields: ReadonlyArray<keyof Message> = ["topic", "body", ...optionalFields]
// A message that was received can be sent again as it is.
const receivedFields: ReadonlyArray<keyof ReceivedMessage | "value"> = [
  "text",
  "value",
  "systemProperties",
  "messageId",
  "offsetMessageId",
  "queueOffset",
  "bornAt",
  "storedAt",
  "attempt",
]
const knownFields: ReadonlySet<string> = new Set([...fields, ...receivedFields])

const nameFault = (message: Message): Fault => {
  for (const name in message) {
    if (knownFields.has(name)) continue
    return fault(name.slice(0, 200), `there is no such field; the nearest name is ${nearestName(name, fields)}`)
  }
  return undefined
}

/** The same message without the fields that are null, as JSON and databases write an absent value. */
export const withoutNulls = (message: Message): Message => {
  const {
    delayLevel,
    deliverAt,
    flag,
    keys,
    liteTopic,
    orderKey,
    priority,
    properties,
    queue,
    tag,
  }: { [K in keyof Message]: unknown } = message
  // Spelled out, because this runs for every send.
  const hasNull =
    tag === null ||
    keys === null ||
    properties === null ||
    orderKey === null ||
    queue === null ||
    liteTopic === null ||
    priority === null ||
    delayLevel === null ||
    deliverAt === null ||
    flag === null
  if (!hasNull) return message
  const copy = { ...message }
  for (const name of optionalFields) copy[name] ??= undefined as never
  return copy
}

const textFault = (field: string, text: string): Fault => {
  if (typeof text !== "string") return fault(field, `it must be a string, not ${kindOf(text)}`)
  if (text === "") return fault(field, "it is empty, and the broker would drop it; leave it out instead")
  if (text.includes("\x01") || text.includes("\x02")) {
    return fault(field, "it contains U+0001 or U+0002, which RocketMQ uses to separate properties")
  }
  return text.isWellFormed() ? undefined : fault(field, "it has half of a surrogate pair, which UTF-8 cannot hold")
}

const bodyFault = ({ body }: Message, maxSize: number): Fault => {
  if (typeof body !== "string" && !(body instanceof Uint8Array)) return fault("body", "it must be a string or bytes")
  if (body.length === 0) return fault("body", "it is empty, and RocketMQ needs at least 1 byte")
  if (body.length * 3 <= maxSize) return undefined
  const size = Buffer.byteLength(body)
  return size > maxSize ? fault("body", `it has ${size} bytes, and maxMessageSize is ${maxSize}`) : undefined
}

const tagFault = (tag: string): Fault =>
  textFault("tag", tag) ??
  (tag.includes("||") || javaTrim(tag) !== tag
    ? fault("tag", "no filter could select it: it must not contain || or start or end with a space")
    : undefined)

const keyFault = (key: string): Fault =>
  textFault("keys", key) ?? (key.includes(" ") ? fault("keys", "a space would split the key in two") : undefined)

const propertyFault = (name: string, value: string): Fault => {
  if (isSystemProperty(name) && name !== Property.Priority)
    return fault(`properties.${name}`, "RocketMQ reserves this name; choose another")
  return textFault("properties", name) ?? textFault(`properties.${name}`, value)
}

const propertiesFault = ({ keys, orderKey, properties, tag }: Message): Fault => {
  let found = tag === undefined ? undefined : tagFault(tag)
  if (orderKey !== undefined) found ??= textFault("orderKey", orderKey)
  if (found !== undefined) return found
  let text = (tag ?? "") + (orderKey ?? "")
  if (keys !== undefined) {
    if (!Array.isArray(keys)) return fault("keys", "it must be an array of strings")
    for (const key of keys as ReadonlyArray<string>) found ??= keyFault(key)
    if (found !== undefined) return found
    text += keys.join(" ")
  }
  if (properties !== undefined) {
    if (!isPlainObject(properties)) return fault("properties", `it must be a plain object, not ${kindOf(properties)}`)
    for (const [name, value] of Object.entries(properties)) {
      found = propertyFault(name, value)
      if (found !== undefined) return found
      text += `${name} ${value} `
    }
  }
  if (text.length * 3 <= maxOwnPropertiesSize) return undefined
  const size = Buffer.byteLength(text)
  return size > maxOwnPropertiesSize
    ? fault("properties", `with the tag and keys they take ${size} bytes, and the limit is ${maxOwnPropertiesSize}`)
    : undefined
}

const deliveryFault = ({ delayLevel, deliverAt, flag, orderKey, queue }: Message): Fault => {
  if (flag !== undefined && (typeof flag !== "number" || (flag | 0) !== flag))
    return fault("flag", "it must be a 32-bit integer")
  if (queue !== undefined && !(Number.isInteger(queue.queueId) && queue.queueId >= 0)) {
    return fault("queue", "its queueId must be a whole number from 0")
  }
  if (queue !== undefined && (typeof queue.topic !== "string" || typeof queue.brokerName !== "string")) {
    return fault("queue", "it must have a topic, a brokerName and a queueId")
  }
  if (delayLevel === undefined && deliverAt === undefined) return undefined
  if (orderKey !== undefined)
    return fault("orderKey", "a delayed message cannot keep its order; drop the delay, or pass orderKey: null")
  if (deliverAt !== undefined) {
    if (delayLevel !== undefined) return fault("deliverAt", "give it or delayLevel, not both")
    const valid = deliverAt instanceof Date ? !Number.isNaN(deliverAt.getTime()) : DateTime.isDateTime(deliverAt)
    return valid ? undefined : fault("deliverAt", "it must be a DateTime or a valid Date")
  }
  return delayLevel !== undefined && Number.isInteger(delayLevel) && delayLevel >= 1 && delayLevel <= maxDelayLevel
    ? undefined
    : fault("delayLevel", `it must be a whole number from 1 to ${maxDelayLevel}`)
}

const firstOf = (message: Message, names: ReadonlyArray<keyof Message>): string | undefined =>
  names.find((name) => message[name] !== undefined)

/** A broker accepts each of these, and then strands the message or ignores a field. */
export const placementFault = (message: Message): Fault => {
  const { liteTopic, priority } = message
  if (liteTopic !== undefined) {
    const other = firstOf(message, ["orderKey", "queue", "priority"])
    if (other !== undefined) return fault(other, "a lite topic has its own order and broker; leave one of the two out")
    const reason = liteTopicFault(liteTopic)
    return reason === undefined ? undefined : fault("liteTopic", reason)
  }
  if (priority === undefined) return undefined
  if (typeof priority !== "number" || (priority | 0) !== priority || priority < 0) {
    return fault("priority", "it must be a whole number from 0")
  }
  const other = firstOf(message, ["orderKey", "queue", "delayLevel", "deliverAt"])
  return other === undefined
    ? undefined
    : fault("priority", `a broker cannot follow both it and ${other}; leave one of the two out`)
}

/** What is wrong with a message to send, apart from its topic. */
export const messageFault = (given: Message, maxSize: number): Fault => {
  const message = withoutNulls(given)
  return (
    refusalOf(message) ??
    nameFault(message) ??
    bodyFault(message, maxSize) ??
    propertiesFault(message) ??
    deliveryFault(message) ??
    placementFault(message)
  )
}
