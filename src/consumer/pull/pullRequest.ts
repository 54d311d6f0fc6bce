import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import * as Semaphore from "effect/Semaphore"
import type { OffsetError } from "../../cluster/offsets.ts"
import type { Route } from "../../cluster/Route.ts"
import { RouteCache, type RouteCacheService } from "../../cluster/RouteCache.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import { isVersion5 } from "../../model/Command.ts"
import { BrokerError, type CallError, ConnectionError } from "../../model/errors.ts"
import type { MessageQueue } from "../../model/Message.ts"
import * as Filter from "../../protocol/Filter.ts"
import type { Output, ReplyInfo } from "../../protocol/Request.ts"
import { Pull, PullFlag } from "../../protocol/requests/pull.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { sizeOf, type StoredMessage } from "../../protocol/StoredMessage.ts"
import { type Call, makeCall } from "../../remoting/call.ts"
import type { Background } from "../../runtime/background.ts"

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
  // The offset is from another queue of this name, and any of the messages here may be new.
  return offset > max
    ? { ...nothing, next: reply.minOffset, moved: "pastEnd" }
    : { ...nothing, next, moved: "elsewhere" }
}

/** What the pullers of one consumer or reader share. */
interface Shared {
  readonly background: Background
  readonly routes: RouteCacheService
  readonly call: Call
  readonly requestTimeout: number
  /** For each broker, the permits of the queues that catch up, and how many queues have or want one. */
  readonly catchUps: Map<string, { readonly permits: Semaphore.Semaphore; queues: number }>
}

/** Makes the pull requests of one queue, and chooses between its master and slaves. */
export class Puller {
  filter: Filter.Filter
  readonly #shared: Shared
  readonly #queue: MessageQueue
  readonly #group: string
  #brokerId = 0
  #state: "behind" | "caughtUp" | "failing" = "behind"
  #quickEmptyReplies = 0
  /** While the last reply was a full page, the queue's end. */
  #pagedUntil = 0

  constructor(shared: Shared, queue: MessageQueue, group: string, filter: Filter.Filter) {
    this.#shared = shared
    this.#queue = queue
    this.#group = group
    this.filter = filter
  }

  /** Reads up to `count` messages. Once it has caught up, a pull waits at the broker for the next message. */
  pull(offset: number, count: number): Effect.Effect<Pulled, OffsetError> {
    const { routes } = this.#shared
    const pull = Effect.flatMap(
      Effect.suspend(() => routes.get(this.#queue.topic)),
      (route) =>
        this.#state === "behind"
          ? // The route can change during the wait for a permit.
            this.#withPermit(Effect.suspend(() => this.#askPages(routes.peek(route.topic) ?? route, offset, count)))
          : this.#askPages(route, offset, count),
    )
    // A server that will not hold a poll must not be asked in a tight loop.
    return this.#quickEmptyReplies > 2 ? Effect.delay(pull, idlePause) : pull
  }

  #withPermit(pull: Effect.Effect<Pulled, CallError>): Effect.Effect<Pulled, CallError> {
    const { catchUps } = this.#shared
    const { brokerName } = this.#queue
    const catchUp = catchUps.get(brokerName) ?? { permits: Semaphore.makeUnsafe(catchUpQueues), queues: 0 }
    catchUps.set(brokerName, catchUp)
    // The yield lets the queues that were already waiting go first.
    const turn = ++catchUp.queues > catchUpQueues ? Effect.yieldNow : Effect.void
    return Effect.onExit(Effect.andThen(turn, catchUp.permits.withPermit(pull)), (exit) => {
      catchUp.queues--
      if (!Exit.hasFails(exit) || catchUps.get(brokerName) !== catchUp) return Effect.void
      // All that wait go now, so that they meet a broken broker together and not a few at each timeout.
      catchUps.delete(brokerName)
      return catchUp.permits.resize(Infinity)
    })
  }

  // One page at a time would leave this client and the broker waiting for each other.
  #askPages(route: Route, offset: number, count: number): Effect.Effect<Pulled, CallError> {
    if (Math.min(count, this.#pagedUntil - offset) < 2 * pageCount) return this.#ask(route, offset, count)
    const secondOffset = offset + pageCount
    const both = Effect.zipWith(
      Effect.result(this.#ask(route, offset, pageCount)),
      Effect.result(this.#ask(route, secondOffset, pageCount, true)),
      (first, second) => join(first, second, secondOffset),
      { concurrent: true },
    )
    return Effect.flatMap(both, (page) => {
      if (Result.isFailure(page) || page.success.next !== secondOffset + pageCount) this.#pagedUntil = 0
      return Effect.fromResult(page)
    })
  }

  // A page that is asked for ahead may be thrown away, so it does not affect where or how the next pull is made.
  #ask(route: Route, offset: number, count: number, isAhead: boolean = false): Effect.Effect<Pulled, CallError> {
    const { background, call, requestTimeout, routes } = this.#shared
    const { brokerName, queueId, topic } = this.#queue
    const addresses = route.brokers.get(brokerName)?.addresses ?? new Map<number, string>()
    const id = addresses.has(this.#brokerId) ? this.#brokerId : Math.min(...addresses.keys())
    const address = addresses.get(id)
    if (address === undefined) {
      return new ConnectionError({ address: brokerName, notSent: true, cause: "no NameServer lists it for this topic" })
    }
    // A static topic's messages carry other offsets than its pulls do, so they would be skipped.
    if (route.isStatic)
      return new BrokerError({ address, code: ResponseCode.NotSupported, remark: "it is a static topic" })
    const { filter } = this
    const askedAt = background.now()
    // A poll held by a slave would miss the master's return, since a slave takes 5 seconds to reconnect to it.
    const waits = this.#state === "caughtUp" && id === 0
    const request = {
      consumerGroup: this.#group,
      topic,
      queueId,
      brokerName,
      queueOffset: offset,
      maxMsgNums: count,
      // It carries no commit: a broker could apply that after a later one.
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
        const stood = pulled.next === offset
        this.#brokerId = stood ? 0 : reply.suggestWhichBrokerId
        this.#pagedUntil = isFullPage(reply, offset) ? pulled.max : 0
        this.#state = stood || pulled.next >= pulled.max ? "caughtUp" : "behind"
        this.#quickEmptyReplies = stood && background.now() - askedAt < idlePause ? this.#quickEmptyReplies + 1 : 0
        return pulled
      },
      onFailure: (error) => {
        if (isAhead) return error
        routes.suspect(address)
        const ids = [...addresses.keys()]
        this.#brokerId = ids[(ids.indexOf(id) + 1) % ids.length] ?? 0
        this.#state = "failing"
        this.#pagedUntil = 0
        return error
      },
    })
  }
}

export const make = Effect.fnUntraced(function* (background: Background) {
  const { requestTimeout } = yield* ClientConfig
  const shared: Shared = {
    background,
    requestTimeout,
    routes: yield* RouteCache,
    call: yield* makeCall,
    catchUps: new Map(),
  }
  return (queue: MessageQueue, group: string, filter: Filter.Filter): Puller => new Puller(shared, queue, group, filter)
})
