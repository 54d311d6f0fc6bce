import * as DateTime from "effect/DateTime"
import type * as Duration from "effect/Duration"
import type * as Exit from "effect/Exit"
import type * as Pull from "effect/Pull"
import { kindOf, neverMerged } from "../../cluster/mergeProof.ts"
import type { Attempt, NotDurableError } from "../../model/errors.ts"
import type { Message, MessageQueue, SendResult } from "../../model/Message.ts"
import { retryPrefix } from "../../protocol/names.ts"
import { encodeProperty, Property } from "../../protocol/Properties.ts"
import { storedOverhead } from "../../protocol/StoredMessage.ts"
import { SysFlag } from "../../protocol/SysFlag.ts"
import type { Fifo } from "../../runtime/fifo.ts"
import type { SendFailure } from "../errors.ts"
import type { ProducerSettings } from "../options.ts"
import type { CommunicationMode, FailedTry } from "../SendPolicy.ts"
import type { Sendable } from "./flowControl.ts"
import type { PublishRoute } from "./publishRoute.ts"

/** How one message is to be sent. */
export interface SendPlan {
  readonly mode: CommunicationMode
  readonly timeout: number
  /** Messages that share it came in one `sendBatch`, and share requests even with merging off. */
  readonly batch?: object
  /** What the broker must act on for this message alone. */
  readonly special?: {
    readonly kind: "transaction" | "request"
    /** Encoded. */
    readonly properties: string
  }
}

/** What the broker that stored a message said of itself. */
export interface StoredBy {
  readonly address: string
  readonly region: string | undefined
  readonly traceOn: boolean
}

/** The ordered messages of one queue. They stay in it until they end, so that a retry keeps its place. */
export interface OrderedQueue extends Sendable {
  readonly queue: MessageQueue
  readonly messages: Fifo<PendingMessage>
  busy: boolean
}

/** Where a topic's messages wait. */
export interface SendQueue {
  readonly route: PublishRoute
  /** A message that was held is ready, or one that was waiting has ended. */
  requeueOrWake(message: PendingMessage): void
}

/** How a send ended. A Oneway message that was only written has no result. */
export type Outcome = Exit.Exit<SendResult | undefined, SendFailure>

export type Resume = (outcome: Outcome) => void

const noAttempts: ReadonlyArray<Attempt> = []
const noBrokers: ReadonlySet<string> = new Set()

/** What the messages that must keep their order share. Undefined for a message with no order. */
export const sequenceOf = ({ liteTopic, orderKey, queue, topic }: Message): string | undefined => {
  if (liteTopic !== undefined) return `${topic}$${liteTopic}`
  return orderKey === undefined
    ? queue && `${topic}\x01${queue.brokerName}\x01${queue.queueId}`
    : `${topic} ${orderKey}`
}

/**
 * One message on its way, from the call to its outcome. Only its own methods change its state:
 *
 *     Ready --markInFlight--> InFlight --hold--> Held --release--> Ready
 *
 * It is also held while it is compressed. `finish` makes any state Done, which is final.
 */
export class PendingMessage {
  /** With the wire name of its topic. */
  readonly message: Message
  readonly id: string
  readonly sendQueue: SendQueue
  readonly plan: SendPlan
  readonly resume: Resume
  readonly flag: number
  /** Encoded. */
  readonly properties: string
  readonly sequence: string | undefined
  readonly bornAt: number
  /** See `kindOf`. */
  readonly kind: number
  body: Uint8Array
  sysFlag: number
  mergeable: boolean
  /** Infinite until its time starts to count. */
  deadline: number = Infinity
  /** Its caller was interrupted, so it gets no further try. */
  isInterrupted: boolean = false
  /** Its place in PendingMessages. */
  slot: number = 0
  /** The open messages before and after it in its sequence. */
  previous: PendingMessage | undefined = undefined
  next: PendingMessage | undefined = undefined
  attempts: ReadonlyArray<Attempt> = noAttempts
  failedBrokers: ReadonlySet<string> = noBrokers
  mayBeStored: boolean = false
  notDurable: NotDurableError | undefined = undefined
  /** Where it waits its turn, once an ordered message has a queue. */
  orderedQueue: OrderedQueue | undefined = undefined
  storedBy: StoredBy | undefined = undefined
  step: ((now: number, input: FailedTry) => Pull.Pull<[unknown, Duration.Duration], never, unknown>) | undefined =
    undefined
  #state: "Ready" | "InFlight" | "Held" | "Done" = "Ready"

  constructor(
    message: Message,
    id: string,
    sendQueue: SendQueue,
    plan: SendPlan,
    settings: ProducerSettings,
    bornAt: number,
    resume: Resume,
  ) {
    const { body, delayLevel, deliverAt, keys, liteTopic, orderKey, priority, tag } = message
    // A broker acts on these only for a message that comes alone.
    let alone = (plan.special ?? delayLevel ?? deliverAt ?? liteTopic ?? priority) !== undefined
    let properties = encodeProperty(Property.Id, id)
    if (tag !== undefined) properties += encodeProperty(Property.Tag, tag)
    if (keys !== undefined && keys.length > 0) properties += encodeProperty(Property.Keys, keys.join(" "))
    if (orderKey !== undefined) properties += encodeProperty(Property.OrderKey, orderKey)
    if (delayLevel !== undefined) properties += encodeProperty(Property.DelayLevel, String(delayLevel))
    if (deliverAt !== undefined) {
      properties += encodeProperty(Property.DeliverAt, String(DateTime.toEpochMillis(DateTime.makeUnsafe(deliverAt))))
    }
    if (message.properties !== undefined) {
      for (const [name, value] of Object.entries(message.properties)) {
        properties += encodeProperty(name, value)
        alone ||= name === Property.Priority
      }
    }
    if (liteTopic !== undefined) properties += encodeProperty(Property.LiteTopic, liteTopic)
    if (priority !== undefined) properties += encodeProperty(Property.Priority, String(priority))

    this.message = message
    this.id = id
    this.sendQueue = sendQueue
    this.plan = plan
    this.resume = resume
    this.bornAt = bornAt
    this.kind = alone ? neverMerged : kindOf(message)
    this.flag = message.flag ?? 0
    this.properties = properties + (plan.special?.properties ?? "")
    this.sequence = sequenceOf(message)
    this.body = typeof body === "string" ? Buffer.from(body) : body
    this.sysFlag = plan.special?.kind === "transaction" ? SysFlag.TransactionPrepared : 0
    // A broker may refuse a batch of messages that it accepts singly, and a one-way send would not see that.
    this.mergeable =
      (settings.merge || plan.batch !== undefined) &&
      !alone &&
      this.awaitsReply &&
      !message.topic.startsWith(retryPrefix)
  }

  get state(): "Ready" | "InFlight" | "Held" | "Done" {
    return this.#state
  }

  /** It is in a request. */
  markInFlight(): void {
    if (this.#state !== "Done") this.#state = "InFlight"
  }

  /** It must wait, for its compression or its next try. */
  hold(): void {
    if (this.#state !== "Done") this.#state = "Held"
  }

  /** It may be sent again. */
  release(): void {
    if (this.#state === "Done") return
    this.#state = "Ready"
    this.sendQueue.requeueOrWake(this)
  }

  /** For PendingMessages. Returns false if it had already ended. */
  finish(): boolean {
    const wasOpen = this.#state !== "Done"
    this.#state = "Done"
    return wasOpen
  }

  /** Whether it waits for the broker's reply. A one-way message waits only if it is ordered. */
  get awaitsReply(): boolean {
    return this.plan.mode !== "Oneway" || this.sequence !== undefined
  }

  /** No less than a broker takes to store it, leaving aside the few properties that the broker adds. */
  get size(): number {
    return storedOverhead + this.message.topic.length + this.properties.length * 3 + this.body.length
  }
}
