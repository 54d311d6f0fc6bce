import type { Command } from "../../model/Command.ts"
import { decodeBatch } from "../../protocol/Batch.ts"
import { liteQueueName } from "../../protocol/LiteTopic.ts"
import { internalTopics, retryPrefix } from "../../protocol/names.ts"
import { encodeOffsetId } from "../../protocol/OffsetId.ts"
import { decodeProperties, encodeProperties, maxPropertiesSize, Property } from "../../protocol/Properties.ts"
import type { Input } from "../../protocol/Request.ts"
import { Perm } from "../../protocol/requests/nameServer.ts"
import { Send, SendBatch, SendLongForm } from "../../protocol/requests/send.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { storedOverhead } from "../../protocol/StoredMessage.ts"
import { SysFlag } from "../../protocol/SysFlag.ts"
import { type Broker, scheduleTopic, topicConfig } from "../broker/broker.ts"
import { deadLetter, storeAtLevel, storeUntil, timerOf, withProperties } from "../broker/delivery.ts"
import type { Draft, Entry } from "../broker/store.ts"
import { clusterName, region } from "../options.ts"
import { type Call, type Family, handle, Refusal } from "../server/handler.ts"
import type { TopicConfig } from "../server/nameServer.ts"
import { recallHandle } from "./recall.ts"
import { topicNameFault } from "./topics.ts"
import { storeHalf } from "./transactions.ts"

export type SendInput = Input<typeof SendLongForm>

export const maxMessageSize = 4 * 1024 * 1024

const illegal = (reason: string): Refusal =>
  new Refusal(ResponseCode.MessageIllegal, `the message is illegal: ${reason}`)

const exceeded = (what: string): Refusal =>
  new Refusal(ResponseCode.SystemError, `java.lang.RuntimeException: ${what} size exceeded`)

const topicFor = (broker: Broker, { defaultTopic, defaultTopicQueueNums, topic }: SendInput): TopicConfig => {
  const template = broker.topics.get(defaultTopic)
  if (!broker.topics.has(topic) && template !== undefined && template.perm & Perm.Inherit) {
    const queues = Math.max(0, Math.min(defaultTopicQueueNums, template.writeQueueNums))
    broker.setTopic(topic, topicConfig(queues, template.perm & ~Perm.Inherit))
  }
  return topic.startsWith(retryPrefix) ? broker.ensureTopic(topic, 1) : broker.requireTopic(topic)
}

/** Makes the checks that every form of send shares, in a real broker's order, and gives the message. */
export const admit = (broker: Broker, input: SendInput, bornHost: Uint8Array): Draft => {
  const { body, bornTimestamp, flag, properties = "", reconsumeTimes = 0, sysFlag, topic } = input
  if (broker.isSlave && broker.is5) throw new Refusal(ResponseCode.SystemBusy, "[REJECTREQUEST]system busy")
  const fault = topicNameFault(topic)
  if (fault !== undefined) throw new Refusal(broker.invalidParameter, fault)
  if (broker.is5 ? internalTopics.has(topic) : topic === scheduleTopic) {
    throw new Refusal(ResponseCode.NoPermission, `Sending message to topic[${topic}] is forbidden.`)
  }
  const { readQueueNums, writeQueueNums } = topicFor(broker, input)
  if (input.queueId >= Math.max(readQueueNums, writeQueueNums)) {
    throw new Refusal(broker.invalidParameter, `request queueId[${input.queueId}] is illegal`)
  }
  if (broker.isSlave) throw new Refusal(ResponseCode.ServiceNotAvailable, "service not available now: this is a slave")
  const queueId = input.queueId < 0 ? broker.world.random(writeQueueNums) : input.queueId
  return {
    topic,
    queueId,
    flag,
    sysFlag,
    bornTimestamp,
    bornHost,
    reconsumeTimes,
    preparedOffset: 0n,
    body,
    properties,
  }
}

export const storedReply = (broker: Broker, queueId: number, entries: ReadonlyArray<Entry>, extra = {}): Command =>
  Send.encodeReply({
    msgId: entries.map((entry) => encodeOffsetId(broker.storeHost, entry.commitLogOffset)).join(),
    queueId,
    queueOffset: entries[0]?.queueOffset ?? 0,
    region,
    traceOn: true,
    ...extra,
  })

const recordSize = ({ body, properties, topic }: Draft): number =>
  storedOverhead + topic.length + Buffer.byteLength(properties) + body.length

const isOverlong = ({ properties }: Draft): boolean => Buffer.byteLength(properties) > maxPropertiesSize

const sendBatch = (broker: Broker, draft: Draft): Command => {
  const header = decodeProperties(draft.properties)
  if (broker.is5 && draft.topic.startsWith(retryPrefix)) throw illegal("a batch cannot go to a retry topic")
  if (Number(header[Property.DelayLevel]) > 0 || draft.sysFlag & SysFlag.TransactionMask) {
    throw illegal("a batch cannot be delayed or part of a transaction")
  }
  if (draft.body.length > maxMessageSize)
    throw broker.is5 ? exceeded("message body") : illegal("its body is over 4 MiB")
  // 4.x appends the header's properties to each item's, where they win. 5.x drops them.
  const shared = broker.is5 ? "" : encodeProperties({ ...header, [Property.Cluster]: clusterName })
  const items = decodeBatch(draft.body).map(({ body, flag, properties }): Draft => {
    const separator = shared === "" || properties === "" || properties.endsWith("\x02") ? "" : "\x02"
    return { ...draft, body, flag, properties: properties + separator + shared }
  })
  if (!broker.is5 && items.reduce((sum, item) => sum + recordSize(item), 0) > maxMessageSize) throw exceeded("message")
  if (items.some(isOverlong)) throw exceeded("Properties")
  const entries = items.map((item) => broker.append(item))
  return storedReply(broker, draft.queueId, entries, { transactionId: broker.is5 ? header[Property.Id] : undefined })
}

/** The group for which a message sent to a retry topic has had its last chance, if it has. */
const exhaustedGroup = (broker: Broker, draft: Draft, maxReconsumeTimes: number | undefined): string | undefined => {
  if (!draft.topic.startsWith(retryPrefix)) return undefined
  const group = draft.topic.slice(retryPrefix.length)
  const { retryMaxTimes } = broker.requireGroup(group)
  const over = draft.reconsumeTimes - (maxReconsumeTimes ?? retryMaxTimes)
  return (broker.is5 ? over > 0 || broker.locks.holdsAny(group) : over >= 0) ? group : undefined
}

/** Stores one message where its properties say: in its queue, or in a holding topic. */
export const sendOne = (broker: Broker, sent: Draft, maxReconsumeTimes?: number): Command => {
  const properties = decodeProperties(sent.properties)
  const id = properties[Property.Id] ?? (broker.is5 ? `${broker.world.next()}`.padStart(32, "0") : undefined)
  const level = Number(properties[Property.DelayLevel] ?? 0)
  const isHalf = properties[Property.Transactional] === "true" && !(sent.reconsumeTimes > 0 && level > 0)
  const { attributes, writeQueueNums } = broker.requireTopic(sent.topic)
  if (attributes["cleanup.policy"] === "COMPACTION" && !properties[Property.Keys]?.trim()) {
    throw new Refusal(ResponseCode.MessageIllegal, "Required message key is missing")
  }
  const liteTopic = properties[Property.LiteTopic]
  const isPlain = !isHalf && !(level > 0) && properties[Property.DeliverAt] === undefined
  const priority = broker.is5 && isPlain ? /^\d{1,9}$/.exec(properties[Property.Priority] ?? "")?.[0] : undefined
  const queueId = priority === undefined ? sent.queueId : Math.min(Number(priority), writeQueueNums - 1)
  const draft = withProperties(
    { ...sent, queueId },
    {
      [Property.Id]: id,
      [Property.Cluster]: clusterName,
      // Only a message that comes alone reaches its lite topic.
      ...(broker.is5 && liteTopic !== undefined && { INNER_MULTI_DISPATCH: liteQueueName(sent.topic, liteTopic) }),
      ...(broker.is5 ? { [Property.Region]: region, [Property.TraceOn]: "true" } : {}),
      ...(broker.is5 && level > 0 ? { [Property.DeliverAt]: undefined } : {}),
      ...(broker.is5 && isHalf ? { __transactionId__: id } : {}),
      // 4.x strips it from what goes straight to its queue.
      ...(broker.is5 || isHalf || level > 0 ? {} : { [Property.Wait]: undefined }),
    },
  )
  if (broker.is5 && draft.body.length === 0)
    throw new Refusal(ResponseCode.SystemError, "java.lang.NullPointerException")
  if (isOverlong(draft)) throw illegal(`its properties are over ${maxPropertiesSize} bytes`)
  if ((broker.is5 ? draft.body.length : recordSize(draft)) > maxMessageSize) throw illegal("it is over 4 MiB")

  const extra = { transactionId: broker.is5 ? id : undefined }
  const group = exhaustedGroup(broker, draft, maxReconsumeTimes)
  if (group !== undefined) {
    // With its delay level gone, 5.x looks at its timer.
    if (broker.is5) timerOf(properties, broker.now())
    const undelayed = broker.is5 ? withProperties(draft, { [Property.DelayLevel]: "-1" }) : draft
    return storedReply(broker, 0, [deadLetter(broker, undelayed, group)], extra)
  }
  if (isHalf) return storedReply(broker, draft.queueId, [storeHalf(broker, draft)], extra)
  const time = broker.is5 && !(level > 0) ? timerOf(properties, broker.now()) : undefined
  if (time === undefined || time <= broker.now()) {
    return storedReply(broker, draft.queueId, [storeAtLevel(broker, draft, level)], extra)
  }
  const recall = { ...extra, recallHandle: recallHandle(draft.topic, broker.brokerName, time, id ?? "") }
  return storedReply(broker, draft.queueId, [storeUntil(broker, draft, time)], recall)
}

/** Single messages and batches, under each of their codes. */
export const send: Family<Broker> = (broker) => {
  const answer = (input: SendInput, { session }: Call): Command => {
    const draft = admit(broker, input, session.bornHost)
    return input.batch ? sendBatch(broker, draft) : sendOne(broker, draft, input.maxReconsumeTimes)
  }
  return [handle(Send, answer), handle(SendBatch, answer), handle(SendLongForm, answer)]
}
