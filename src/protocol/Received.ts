import * as DateTime from "effect/DateTime"
import * as Effect from "effect/Effect"
import { inspect } from "node:util"
import { InvalidMessageError } from "../model/errors.ts"
import type { MessageQueue, ReceivedMessage, TypedMessage } from "../model/Message.ts"
import type { Topic } from "../model/Topic.ts"
import { asBuffer } from "./Bytes.ts"
import { decompress } from "./Compression.ts"
import { retryPrefix } from "./names.ts"
import { encodeOffsetId } from "./OffsetId.ts"
import { Property, splitProperties } from "./Properties.ts"
import { bodyCrc, type StoredMessage } from "./StoredMessage.ts"
import { SysFlag } from "./SysFlag.ts"

/** A body that inflates to more than this counts as undecodable. */
const maxInflatedSize = 64 * 1024 * 1024

/** Where a stored message was read, and how to turn wire names into the user's. */
export interface Origin {
  readonly brokerName: string
  readonly unwrap: (resource: string) => string
  /** For a source that cannot read a body again after a handler has changed it. */
  readonly copiesBodies?: boolean
  /** Parts of the last message from here, which the next one shares if it has the same. */
  queue?: MessageQueue
  bornAt?: DateTime.Utc
  storedAt?: DateTime.Utc
}

const noKeys: ReadonlyArray<string> = Object.freeze([])
const latestDate = 8.64e15

const toDateTime = (millis: number, last: DateTime.Utc | undefined): DateTime.Utc =>
  last?.epochMilliseconds === millis ? last : DateTime.makeUnsafe(Math.abs(millis) <= latestDate ? millis : 0)

const toQueue = (topic: string, queueId: number, { brokerName, queue: last }: Origin): MessageQueue =>
  last?.queueId === queueId && last.topic === topic ? last : { topic, brokerName, queueId }

const toPriority = (text: string | undefined): number | undefined =>
  text !== undefined && /^\d{1,10}$/.test(text) ? Number(text) : undefined

class Received implements ReceivedMessage {
  readonly topic: string
  readonly body: Uint8Array
  readonly tag: string | undefined
  readonly keys: ReadonlyArray<string>
  readonly orderKey: string | undefined
  readonly liteTopic: string | undefined
  readonly priority: number | undefined
  readonly properties: Record<string, string> = {}
  readonly systemProperties: Record<string, string> = {}
  readonly flag: number
  readonly messageId: string
  readonly offsetMessageId: string
  readonly queue: MessageQueue
  readonly queueOffset: number
  readonly bornAt: DateTime.Utc
  readonly storedAt: DateTime.Utc
  readonly attempt: number
  declare readonly text: string
  #text: string | undefined

  // Each message's own property, so that a spread keeps it. A getter, since a large or binary body is seldom read as text.
  static readonly #lazyText: PropertyDescriptor = {
    enumerable: true,
    get(this: Received): string {
      return (this.#text ??= asBuffer(this.body).toString())
    },
  }

  constructor(stored: StoredMessage, body: Uint8Array, origin: Origin, attempt: number) {
    const system = this.systemProperties
    splitProperties(stored.properties, system, this.properties)
    const storedTopic = origin.unwrap(stored.topic)
    const firstTopic = stored.topic.startsWith(retryPrefix) ? system[Property.RetryTopic] : undefined
    this.topic = firstTopic === undefined ? storedTopic : origin.unwrap(firstTopic)
    this.body = body
    this.tag = system[Property.Tag]
    this.keys = system[Property.Keys]?.split(" ").filter((key) => key !== "") ?? noKeys
    this.orderKey = system[Property.OrderKey] ?? system[Property.PlainOrderKey]
    this.liteTopic = system[Property.LiteTopic] ?? system[Property.FirstLiteTopic]
    this.priority = toPriority(system[Property.Priority])
    this.flag = stored.flag
    this.offsetMessageId = encodeOffsetId(stored.storeHost, stored.commitLogOffset)
    this.messageId = system[Property.Id] ?? this.offsetMessageId
    this.queue = origin.queue = toQueue(storedTopic, stored.queueId, origin)
    this.queueOffset = stored.queueOffset
    this.bornAt = origin.bornAt = toDateTime(stored.bornTimestamp, origin.bornAt)
    this.storedAt = origin.storedAt = toDateTime(stored.storeTimestamp, origin.storedAt)
    this.attempt = attempt
    Object.defineProperty(this, "text", Received.#lazyText)
  }

  [inspect.custom](): object {
    return Object.fromEntries(Object.entries(this))
  }
}

/** Gives a message that nobody else has yet its `value`. */
export const withValue = <A>(
  topic: Topic<A>,
  received: ReceivedMessage,
): Effect.Effect<TypedMessage<A>, InvalidMessageError> =>
  Effect.mapEager(topic.decode(received), (value) => {
    const typed = received as ReceivedMessage & { value: A }
    typed.value = value
    return typed
  })

/** A stored message as users see it, with its body neither checked nor inflated. */
export const receivedAsStored = (
  stored: StoredMessage,
  origin: Origin,
  attempt: number = stored.reconsumeTimes + 1,
): ReceivedMessage => new Received(stored, bodyFor(stored, origin), origin, attempt)

/** False for a body that was damaged, or that a handler has changed. */
export const isWhole = (stored: StoredMessage): boolean => bodyCrc(stored.body) === stored.bodyCrc

const bodyFor = ({ body }: StoredMessage, { copiesBodies }: Origin): Uint8Array =>
  copiesBodies ? Buffer.from(body) : body

/** `toReceived` without an effect, for a message that is whole and not compressed. Undefined for any other. */
export const toPlainReceived = (stored: StoredMessage, origin: Origin, attempt: number): ReceivedMessage | undefined =>
  !(stored.sysFlag & SysFlag.Compressed) && isWhole(stored)
    ? new Received(stored, bodyFor(stored, origin), origin, attempt)
    : undefined

/** A stored message as users see it: checksum verified, body inflated, names unwrapped. */
export const toReceived = (
  stored: StoredMessage,
  origin: Origin,
  attempt: number = stored.reconsumeTimes + 1,
  maxSize: number = maxInflatedSize,
): Effect.Effect<ReceivedMessage, InvalidMessageError> => {
  if (!isWhole(stored)) {
    return Effect.fail(new InvalidMessageError({ field: "body", reason: "its checksum is wrong, so it was damaged" }))
  }
  if (!(stored.sysFlag & SysFlag.Compressed))
    return Effect.succeed(new Received(stored, bodyFor(stored, origin), origin, attempt))
  return Effect.map(
    decompress(stored.sysFlag, stored.body, maxSize),
    (body) => new Received(stored, body, origin, attempt),
  )
}
