import * as Effect from "effect/Effect"
import type { ClientConfig } from "../model/ClientConfig.ts"
import { BrokerError, type CallError } from "../model/errors.ts"
import { deadLetterTopic, retryTopic } from "../protocol/names.ts"
import { Property } from "../protocol/Properties.ts"
import type { Input } from "../protocol/Request.ts"
import { ListGroups } from "../protocol/requests/adminGroups.ts"
import { ViewMessage } from "../protocol/requests/adminMessages.ts"
import { SendBack as BrokerCopy } from "../protocol/requests/pull.ts"
import { Send } from "../protocol/requests/send.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import { type Copy, toSend } from "../protocol/RetryCopy.ts"
import { propertyOf, type StoredMessage } from "../protocol/StoredMessage.ts"
import { makeCall } from "../remoting/call.ts"
import type { RemotingClient } from "../remoting/RemotingClient.ts"
import { monotonicClock } from "../runtime/background.ts"
import { coalesce } from "../runtime/coalesce.ts"
import * as Features from "./features.ts"
import { RouteCache } from "./RouteCache.ts"

/**
 * Stores a retry or a dead letter on the message's own master. Success means that the copy is stored in a queue that
 * the group reads. `"notDurable"` means that the broker could not flush or replicate it in time.
 */
export type SendBack = (
  address: string,
  stored: StoredMessage,
  copy: Copy,
) => Effect.Effect<"stored" | "notDurable", CallError>

/** What is known of one master. */
interface Master {
  readonly address: string
  readonly knownUntil: number
  /** The group's `retryQueueNums` there, read now. */
  readonly retryQueueNums: Effect.Effect<number, CallError>
  lastRetryQueueNums: number
  refusesSends: CallError | undefined
}

const rememberMillis = 60_000

// While a group holds any lock, RocketMQ 5 makes a dead letter of whatever is sent to its retry topic. It ignores this
// timer on a retry, and refuses it on a dead letter, so such a send fails and stores nothing.
const notAsDeadLetter = { [Property.DeliverAt]: String(Number.MAX_SAFE_INTEGER) }

const refusal = (address: string, remark: string): BrokerError =>
  new BrokerError({ address, code: ResponseCode.NoPermission, remark })

/**
 * The copy is an ordinary send, so that we choose its queue, its first topic and its count. The broker's own send-back
 * can succeed and lose the message, so it is used only where sends are refused, and only when checks show it to be safe.
 */
export const make = Effect.fnUntraced(function* (
  group: string,
): Effect.fn.Return<SendBack, never, ClientConfig | RemotingClient | RouteCache> {
  const [routes, features, call, now] = yield* Effect.all([RouteCache, Features.make, makeCall, monotonicClock])
  const retries = retryTopic(group)
  const masters = new Map<string, Master>()

  const masterAt = (address: string): Master => {
    const known = masters.get(address)
    if (known !== undefined && now() < known.knownUntil) return known
    const read = Effect.map(call(address, ListGroups, {}), ({ body }) => {
      const config = Object.values(body.subscriptionGroupTable).find(({ groupName }) => groupName === group)
      return (master.lastRetryQueueNums = config?.retryQueueNums ?? 1)
    })
    const master: Master = {
      address,
      knownUntil: now() + rememberMillis,
      retryQueueNums: coalesce(read),
      lastRetryQueueNums: 0,
      refusesSends: undefined,
    }
    for (const [old, { knownUntil }] of masters) if (knownUntil <= now()) masters.delete(old)
    masters.set(address, master)
    return master
  }

  const lookAgain = coalesce(Effect.ignore(routes.refresh(retries)))

  /** Undefined if the retry topic is not there yet. The first copy creates it. */
  const readableQueues = Effect.fnUntraced(function* (brokerName: string) {
    if (routes.peek(retries)?.brokers.has(brokerName) !== true) yield* lookAgain
    const route = routes.peek(retries)
    if (!route?.brokers.has(brokerName)) return undefined
    return route.readQueues.filter((queue) => queue.brokerName === brokerName).length
  })

  const send = (address: string, request: Input<typeof Send>): ReturnType<SendBack> =>
    Effect.map(call(address, Send, request), ({ code }) => (code === ResponseCode.Success ? "stored" : "notDurable"))

  // The properties may have no room for the reason, and a retry topic with no queue takes no send at all.
  const sendDeadLetter = (address: string, stored: StoredMessage, copy: Copy): ReturnType<SendBack> =>
    Effect.catchTag(send(address, toSend(stored, copy)), "BrokerError", (error) => {
      if (error.code === ResponseCode.MessageIllegal) return send(address, toSend(stored, { ...copy, properties: {} }))
      if (!error.remark.includes("queueId")) return error
      return Effect.mapError(send(address, { ...toSend(stored, copy), topic: deadLetterTopic(group) }), () => error)
    })

  /** The broker copies what it has at a log offset, to any of `retryQueueNums` queues, or with 0 to none. */
  const askBroker = Effect.fnUntraced(function* (master: Master, stored: StoredMessage, copy: Copy, readable: number) {
    const { address } = master
    const { brokerName, delayLevel = -1, topic: originTopic } = copy
    const offset = stored.commitLogOffset
    const originMsgId = propertyOf(stored, Property.Id)
    const isSafe = (queues: number): boolean => queues > 0 && queues <= readable
    const checkQueues = Effect.filterOrFail(master.retryQueueNums, isSafe, (queues) =>
      refusal(address, `the group's retryQueueNums is ${queues}, so the broker could lose the message; set it to 1`),
    )
    if (!isSafe(master.lastRetryQueueNums)) yield* checkQueues
    // Tiered storage gives messages other log offsets.
    const mayDiffer = yield* features.has(address, "tieredStorage")
    const [found = stored] = mayDiffer ? (yield* call(address, ViewMessage, { offset, topic: stored.topic })).body : []
    if (found.bodyCrc !== stored.bodyCrc || propertyOf(found, Property.Id) !== originMsgId) {
      return yield* refusal(address, "its log has another message at that offset")
    }
    const request = { group, brokerName, offset, delayLevel, originMsgId, originTopic, unitMode: false }
    yield* call(address, BrokerCopy, { ...request, maxReconsumeTimes: 2 ** 31 - 1 })
    // Again, in case it was changed just before the copy.
    yield* checkQueues
    return "stored" as const
  })

  return Effect.fnUntraced(function* (address, stored, copy) {
    const master = masterAt(address)
    const isDeadLetter = copy.delayLevel === undefined
    const readable = isDeadLetter ? Infinity : yield* readableQueues(copy.brokerName)
    if (readable === 0) return yield* refusal(address, `${retries} has no readable queue there; give it one`)
    const needsGuard = yield* features.has(address, "lockedDeadLetters")
    const properties = needsGuard ? { ...copy.properties, ...notAsDeadLetter } : copy.properties
    const ownCopy = isDeadLetter
      ? sendDeadLetter(address, stored, copy)
      : send(address, toSend(stored, { ...copy, properties }))
    // The broker's copy keeps the message's properties as they are, and always counts an attempt.
    const isSameAsBrokers =
      isDeadLetter ||
      (Object.keys(copy.properties).length === 0 &&
        copy.reconsumeTimes > stored.reconsumeTimes &&
        (propertyOf(stored, Property.RetryTopic) ?? stored.topic) === copy.topic)
    const result = yield* Effect.catch(master.refusesSends ?? ownCopy, (error): ReturnType<SendBack> => {
      // On RocketMQ 4, `Sub` on the group allows the broker's copy, and not a send.
      if (error._tag === "AccessDeniedError") master.refusesSends = error
      const isLocked = error._tag === "BrokerError" && /timer/i.test(error.remark)
      const mayAskBroker = isSameAsBrokers && (isLocked || error._tag === "AccessDeniedError")
      return mayAskBroker ? askBroker(master, stored, copy, readable ?? 1) : Effect.fail(error)
    })
    if (readable === undefined) yield* lookAgain
    return result
  })
})
