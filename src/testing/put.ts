import * as DateTime from "effect/DateTime"
import * as Effect from "effect/Effect"
import { describe, InvalidMessageError } from "../model/errors.ts"
import type { Message, SendResult } from "../model/Message.ts"
import { messageFault, withoutNulls } from "../naming/messageFault.ts"
import { javaHash } from "../protocol/hash.ts"
import { homeIndex } from "../protocol/LiteTopic.ts"
import { encodeProperties, Property } from "../protocol/Properties.ts"
import { Send } from "../protocol/requests/send.ts"
import { withProperties } from "./broker/delivery.ts"
import type { Draft } from "./broker/store.ts"
import { maxMessageSize, sendOne } from "./families/send.ts"
import type { Servers } from "./servers.ts"

/** A checked message as it reaches a broker. */
export const toDraft = (
  message: Message,
  {
    host,
    id,
    now,
    queueId,
  }: { readonly id: string; readonly queueId: number; readonly now: number; readonly host: Uint8Array },
): Draft => {
  const { body, delayLevel, deliverAt, keys, orderKey, topic } = message
  return withProperties(
    {
      topic,
      queueId,
      flag: message.flag ?? 0,
      sysFlag: 0,
      bornTimestamp: now,
      bornHost: host,
      reconsumeTimes: 0,
      preparedOffset: 0n,
      body: typeof body === "string" ? Buffer.from(body) : body,
      properties: encodeProperties(message.properties ?? {}),
    },
    {
      [Property.Id]: id,
      [Property.Tag]: message.tag,
      [Property.Keys]: keys?.join(" "),
      [Property.OrderKey]: orderKey,
      [Property.LiteTopic]: message.liteTopic,
      [Property.Priority]: message.priority?.toString(),
      [Property.DelayLevel]: delayLevel?.toString(),
      [Property.DeliverAt]: deliverAt && `${DateTime.toEpochMillis(DateTime.makeUnsafe(deliverAt))}`,
    },
  )
}

/** Stores a message in one of its topic's queues with no client: the one named, its order key's, or any. */
export const put = Effect.fnUntraced(function* (
  { masters, world }: Servers,
  given: Message,
): Effect.fn.Return<SendResult, InvalidMessageError> {
  const message = withoutNulls(given)
  const { deliverAt, orderKey, queue, topic } = message
  const fault = messageFault(message, maxMessageSize)
  if (fault !== undefined) return yield* fault
  if (deliverAt !== undefined && !world.settings.is5) {
    return yield* new InvalidMessageError({ field: "deliverAt", reason: "it needs RocketMQ 5" })
  }
  const places = masters
    .flatMap((broker) =>
      Array.from({ length: broker.topics.get(topic)?.writeQueueNums ?? 0 }, (_, queueId) => ({ broker, queueId })),
    )
    .filter(({ broker, queueId }) => !queue || (queue.brokerName === broker.name && queue.queueId === queueId))
  const home = message.liteTopic === undefined ? undefined : places[homeIndex(message.liteTopic, places.length)]
  const place = home ?? places[orderKey ? Math.abs(javaHash(orderKey) % places.length) : world.random(places.length)]
  if (place === undefined) {
    const reason = `the cluster has no such ${queue ? "queue in" : "topic as"} ${topic}; list it under topics`
    return yield* new InvalidMessageError({ field: queue ? "queue" : "topic", reason })
  }

  const { broker, queueId } = place
  const messageId = `${world.next()}`.padStart(32, "0")
  const draft = toDraft(message, { id: messageId, queueId, now: broker.now(), host: broker.storeHost })
  const { msgId, queueOffset } = yield* Effect.try({
    try: () => Send.decodeReply(sendOne(broker, draft)),
    catch: (cause) =>
      new InvalidMessageError({ field: deliverAt ? "deliverAt" : "body", reason: describe(cause), cause }),
  })
  return { messageId, offsetMessageId: msgId, queue: { topic, brokerName: broker.name, queueId }, queueOffset }
})
