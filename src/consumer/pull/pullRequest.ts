import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import type { OffsetError } from "../../cluster/offsets.ts"
import type { Route } from "../../cluster/Route.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import type { Background } from "../../runtime/background.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import { isVersion5 } from "../../model/Command.ts"
import { BrokerError, type CallError, ConnectionError } from "../../model/errors.ts"
import type { MessageQueue } from "../../model/Message.ts"
import type { Output, ReplyInfo } from "../../protocol/Request.ts"
import { Pull, PullFlag } from "../../protocol/requests/pull.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import { makeCall } from "../../remoting/call.ts"
import type { RemotingClient } from "../../remoting/RemotingClient.ts"
import { sizeOf } from "../handling/byteBudget.ts"
import * as Filter from "../filter.ts"
import { Gate } from "./gate.ts"

export interface Pulled {
  /** Those that pass the filter. */
  readonly messages: ReadonlyArray<StoredMessage>
  /** Where to pull next. */
  readonly next: number
  readonly max: number
  /** Whether the broker tells of a reset in the reply to one pull, which may be another member's. */
  readonly resetsInBroker: boolean
  /** Why `next` does not follow on: an admin reset the group, the messages expired, the queue is shorter, or it is not said. */
  readonly moved: "reset" | "expired" | "pastEnd" | "elsewhere" | undefined
}

/** Reads up to `count` messages of one queue. Once it has caught up, a pull waits at the broker for the next message. */
export type Puller = (offset: number, count: number) => Effect.Effect<Pulled, OffsetError>

export type MakePuller = (queue: MessageQueue, group: string, filter: Filter.Filter) => Puller

const longPollMillis = 15_000
// A broker looks for expired long polls every 5 seconds.
const sweepMillis = 5000
const idlePause = 500
// A stock broker gives at most 32 messages or 256 KiB, whatever is asked.
const pageCount = 32
const pageBytes = 256 * 1024
// The most queues that catch up from one broker at once. More would only make their messages wait in memory.
const catchUpQueues = 32

type Reply = Output<typeof Pull> & ReplyInfo

/** Whether the next page will probably be as long, so that it is known where the one after it begins. */
const isFullPage = ({ body, nextBeginOffset }: Reply, offset: number): boolean =>
  body.length === pageCount &&
  nextBeginOffset === offset + pageCount &&
  body.reduce((sum, message) => sum + sizeOf(message), 0) < pageBytes / 2

type Page = Result.Result<Pulled, CallError>

/** Two pages that were asked for together. The second counts only if it begins where the first ends. */
const join = (first: Page, second: Page, secondOffset: number): Page => {
  if (Result.isFailure(second)) return first
  const { messages, moved } = second.success
  // A broker tells of a reset only once, in whichever request it runs first.
  if (moved === "reset") return second
  if (moved || Result.isFailure(first) || first.success.moved || first.success.next !== secondOffset) return first
  return Result.succeed({ ...second.success, messages: first.success.messages.concat(messages) })
}

const interpret = (reply: Reply, offset: number, filter: Filter.Filter, fromSlave: boolean): Pulled => {
  const { maxOffset: max, nextBeginOffset: next } = reply
  const resetsInBroker = isVersion5(reply.version) && !fromSlave
  const nothing = { messages: [], max, resetsInBroker, next: offset, moved: undefined }
  if (reply.code !== ResponseCode.PullOffsetMoved) {
    if (reply.body.length === 0) return { ...nothing, next: Math.max(next, offset) }
    // A batch that is stored whole can begin before the offset.
    const messages = reply.body.filter((message) => message.queueOffset >= offset && Filter.accepts(filter, message))
    return { messages, next, max, resetsInBroker, moved: undefined }
  }
  if (reply.remark.includes("OFFSET_RESET")) return { ...nothing, next, moved: "reset" }
  // A slave's ends are not the queue's: it may be behind, or have joined late.
  if (fromSlave) return nothing
  if (offset < reply.minOffset) return { ...nothing, next: reply.minOffset, moved: "expired" }
  // RocketMQ 4.9.3 would send us back to 0.
  return offset > max ? { ...nothing, next: max, moved: "pastEnd" } : { ...nothing, next, moved: "elsewhere" }
}

export const make = Effect.fnUntraced(function* (
  background: Background,
): Effect.fn.Return<MakePuller, never, ClientConfig | RemotingClient | RouteCache> {
  const { requestTimeout } = yield* ClientConfig
  const routes = yield* RouteCache
  const call = yield* makeCall
  const gates = new Map<string, Gate>()

  return ({ brokerName, queueId, topic }, consumerGroup, filter) => {
    const gate = gates.get(brokerName) ?? new Gate(catchUpQueues)
    gates.set(brokerName, gate)
    let brokerId = 0
    let caughtUp = false
    let isFailing = false
    let quickEmptyReplies = 0
    /** While the last reply was a full page, the queue's end. */
    let pagedUntil = 0

    // A page that is asked for ahead may be thrown away, so it has no say in where or how the next pull is made.
    const ask = (
      addresses: ReadonlyMap<number, string>,
      offset: number,
      count: number,
      isAhead: boolean = false,
    ): Effect.Effect<Pulled, CallError> => {
      const id = addresses.has(brokerId) ? brokerId : Math.min(...addresses.keys())
      const address = addresses.get(id)
      if (address === undefined) {
        return new ConnectionError({
          address: brokerName,
          notSent: true,
          cause: "no NameServer lists it for this topic",
        })
      }
      const askedAt = background.now()
      // A poll held by a slave would miss the master's return, since a slave takes 5 seconds to reconnect to it.
      const waits = caughtUp && id === 0
      const request = {
        consumerGroup,
        topic,
        queueId,
        brokerName,
        queueOffset: offset,
        maxMsgNums: count,
        // No commit rides along: a broker could apply it after a later one.
        sysFlag: PullFlag.OwnFilter | (waits ? PullFlag.LongPoll : 0),
        commitOffset: 0,
        suspendTimeoutMillis: waits ? longPollMillis : 0,
        subVersion: 0n,
        subscription: filter.expression,
        expressionType: filter.type,
      }
      const timeout = requestTimeout * 3 + (waits ? longPollMillis + sweepMillis : 0)
      return Effect.mapBoth(call(address, Pull, request, timeout), {
        onSuccess: (reply) => {
          const pulled = interpret(reply, offset, filter, id !== 0)
          if (isAhead) return pulled
          isFailing = false
          const stood = pulled.next === offset
          brokerId = stood ? 0 : reply.suggestWhichBrokerId
          pagedUntil = isFullPage(reply, offset) ? pulled.max : 0
          caughtUp = stood || pulled.next >= pulled.max
          quickEmptyReplies = stood && background.now() - askedAt < idlePause ? quickEmptyReplies + 1 : 0
          return pulled
        },
        onFailure: (error) => {
          if (isAhead) return error
          routes.suspect(address)
          const ids = [...addresses.keys()]
          brokerId = ids[(ids.indexOf(id) + 1) % ids.length] ?? 0
          isFailing = true
          caughtUp = false
          pagedUntil = 0
          return error
        },
      })
    }

    // One page at a time would leave this client and the broker waiting for each other.
    const askPages = (addresses: ReadonlyMap<number, string>, offset: number, count: number): ReturnType<Puller> => {
      if (Math.min(count, pagedUntil - offset) < 2 * pageCount) return ask(addresses, offset, count)
      const secondOffset = offset + pageCount
      const both = Effect.zipWith(
        Effect.result(ask(addresses, offset, pageCount)),
        Effect.result(ask(addresses, secondOffset, pageCount, true)),
        (first, second) => join(first, second, secondOffset),
        { concurrent: true },
      )
      return Effect.flatMap(both, (page) => {
        if (Result.isFailure(page) || page.success.next !== secondOffset + pageCount) pagedUntil = 0
        return Effect.fromResult(page)
      })
    }

    return (offset, count) =>
      Effect.suspend(() => {
        // A static topic's messages carry other offsets than its pulls do, so they would be skipped.
        const pages = (route: Route): ReturnType<Puller> =>
          route.isStatic
            ? new BrokerError({ address: brokerName, code: ResponseCode.NotSupported, remark: "it is a static topic" })
            : askPages(route.brokers.get(brokerName)?.addresses ?? new Map(), offset, count)
        const pull = Effect.flatMap(routes.get(topic), (route) =>
          // The route can change during the wait at the gate.
          caughtUp || isFailing ? pages(route) : gate.pass(() => pages(routes.peek(topic) ?? route)),
        )
        // A server that will not hold a poll must not be asked in a tight loop.
        return quickEmptyReplies > 2 ? Effect.delay(pull, idlePause) : pull
      })
  }
})
