import * as Exit from "effect/Exit"
import { randomBytes } from "node:crypto"
import type { Message, ReceivedMessage, TypedMessage } from "../model/Message.ts"
import * as Topic from "../model/Topic.ts"
import { messageFault } from "../naming/messageFault.ts"
import { encodeHost } from "../protocol/OffsetId.ts"
import { receivedAsStored } from "../protocol/Received.ts"
import { bodyCrc } from "../protocol/StoredMessage.ts"
import { toDraft } from "./put.ts"

/** Fields to set, such as `attempt`. */
export type ReceivedFields = Partial<ReceivedMessage>

const host = encodeHost("127.0.0.1:10911")

const receive = (message: Message, fields: ReceivedFields | undefined): ReceivedMessage => {
  const fault = messageFault(message, Infinity)
  if (fault !== undefined) throw fault
  const id = randomBytes(16).toString("hex").toUpperCase()
  const draft = toDraft(message, { id, queueId: message.queue?.queueId ?? 0, now: Date.now(), host })
  const place = { queueOffset: 0, commitLogOffset: 0n, storeHost: host, storeTimestamp: draft.bornTimestamp }
  const origin = { brokerName: message.queue?.brokerName ?? "broker-a", unwrap: (name: string) => name }
  return { ...receivedAsStored({ ...draft, ...place, bodyCrc: bodyCrc(draft.body) }, origin), ...fields }
}

/**
 * A message as a handler would get it, for a test that calls the handler itself. Each has a new `messageId`. It throws
 * the `InvalidMessageError` of a message that could not be sent.
 */
export function received<A>(topic: Topic.Topic<A>, value: NoInfer<A>, fields?: ReceivedFields): TypedMessage<A>
export function received(message: Message, fields?: ReceivedFields): ReceivedMessage
export function received<A>(
  given: Message | Topic.Topic<A>,
  second?: unknown,
  fields?: ReceivedFields,
): ReceivedMessage {
  if (!("encode" in given)) return receive(given, second as ReceivedFields | undefined)
  const message = receive(Topic.message(given, second as A), fields)
  // A Schema that needs time to decode leaves the value as it was given.
  const decoded = given.decode(message)
  const typed: TypedMessage<unknown> = {
    ...message,
    value: Exit.isExit(decoded) && Exit.isSuccess(decoded) ? decoded.value : second,
  }
  return typed
}
