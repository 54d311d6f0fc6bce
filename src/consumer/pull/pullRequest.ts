import * as Effect from "effect/Effect"
import { releaseHas } from "../../cluster/features.ts"
import type { OffsetError } from "../../cluster/offsets.ts"
import { largeReply, proxyTurnsOf } from "../../cluster/proxyTurns.ts"
import { readBansOf } from "../../cluster/readBans.ts"
import type { Route } from "../../cluster/Route.ts"
import type { RouteCacheService } from "../../cluster/RouteCache.ts"
import { BrokerError, type CallError, ConnectionError } from "../../model/errors.ts"
import type { MessageQueue } from "../../model/Message.ts"
import * as Filter from "../../protocol/Filter.ts"
import type { Output, ReplyInfo } from "../../protocol/Request.ts"
import { Pull, PullFlag } from "../../protocol/requests/pull.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { isBusy } from "../../protocol/SendRefusal.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import type { Call } from "../../remoting/call.ts"
import type { Background } from "../../runtime/background.ts"
import { bytesOf, type ReceiveWindow } from "../receiveWindow.ts"

export interface Pulled {
  /** Those that pass the filter. */
  readonly messages: ReadonlyArray<StoredMessage>
  /** Where to pull next. */
  readonly next: number
  readonly min: number
  readonly max: number
  /** Whether the broker tells of a reset in the reply to one pull, which may be another member's. */
  readonly resetsInBroker: boolean
  readonly fromSlave: boolean
  /** Why `next` does not follow on: an admin reset the group, the messages expired, the queue is shorter, or it is not said. */
  readonly moved: "reset" | "expired" | "pastEnd" | "elsewhere" | undefined
}

/** What the pulls of one consumer or reader share. */
export interface Shared {
  readonly background: Background
  readonly routes: RouteCacheService
  readonly call: Call
  readonly requestTimeout: number
  readonly windowOf: (broker: string) => ReceiveWindow
}

const longPollMillis = 15_000
// A broker looks for expired long polls every 5 seconds.
const sweepMillis = 5000
/** A stock broker gives at most this much, whatever is asked. */
export const stockPage = { count: 32, bytes: 256 * 1024 }

type Reply = Output<typeof Pull> & ReplyInfo

const interpret = (reply: Reply, offset: number, filter: Filter.Filter, fromSlave: boolean): Pulled => {
  const { maxOffset: max, minOffset: min, nextBeginOffset: next } = reply
  const resetsInBroker = releaseHas(reply.version, "resetInBroker") && !fromSlave
  const nothing = { messages: [], min, max, resetsInBroker, fromSlave, next: offset, moved: undefined }
  if (reply.code !== ResponseCode.PullOffsetMoved) {
    if (reply.body.length === 0) return { ...nothing, next: Math.max(next, offset) }
    // A batch that is stored whole can begin before the offset.
    const messages = reply.body.filter((message) => message.queueOffset >= offset && Filter.accepts(filter, message))
    return { messages, next, min, max, resetsInBroker, fromSlave, moved: undefined }
  }
  if (reply.remark.includes("OFFSET_RESET")) return { ...nothing, next, moved: "reset" }
  // A slave's ends are not the queue's: it may be behind, or have joined late.
  if (fromSlave) return nothing
  if (offset < min) return { ...nothing, next: min, moved: "expired" }
  // The offset is from another queue of this name, and any of the messages here may be new.
  return offset > max ? { ...nothing, next: min, moved: "pastEnd" } : { ...nothing, next, moved: "elsewhere" }
}

/** Makes single pull requests of one queue, chooses between its master and slaves, and learns what its pages are like. */
export class PullRequests {
  filter: Filter.Filter
  /** The average of the last page. Undefined until there was one. */
  messageSize: number | undefined = undefined
  /** The share of the queue's messages that pass the filter. */
  density: number = 1
  /** The most that the broker has given in one page. */
  pageCount: number = stockPage.count
  readonly #shared: Shared
  readonly #queue: MessageQueue
  readonly #group: string
  #brokerId = 0
  /** How many it gave when it last gave fewer than it had, as it does from disk. */
  #shortCount = Infinity

  constructor(shared: Shared, queue: MessageQueue, group: string, filter: Filter.Filter) {
    this.#shared = shared
    this.#queue = queue
    this.#group = group
    this.filter = filter
  }

  get window(): ReceiveWindow {
    return this.#shared.windowOf(`${this.#queue.brokerName} ${this.#brokerId}`)
  }

  /** Reads up to `count` messages, or fewer if the link is thin. With `waits`, the master holds it until there is one. */
  ask(offset: number, count: number, waits: boolean): Effect.Effect<Pulled, OffsetError> {
    const { routes } = this.#shared
    return Effect.flatMap(
      Effect.suspend(() => routes.get(this.#queue.topic)),
      (route) => {
        const { filter, window } = this
        const asked = { count, id: 0 }
        const request = (wanted: number): Effect.Effect<Reply, CallError> =>
          // The route can change during the wait for room.
          Effect.suspend(() =>
            this.#send(
              routes.peek(route.topic) ?? route,
              offset,
              Object.assign(asked, { count: wanted }),
              filter,
              waits,
            ),
          )
        const fitting = (): number => {
          const isFirst = this.messageSize === undefined
          return Math.min(count, window.countFor(this.messageSize ?? window.messageSize) * (waits || isFirst ? 3 : 1))
        }
        // A long poll cannot keep room for as long as it waits.
        const reply = waits
          ? request(fitting())
          : window.run((isProbe) => {
              const wanted = isProbe ? 1 : fitting()
              const expected = Math.min(wanted, this.pageCount, this.#shortCount) * (this.messageSize ?? Infinity)
              const bytes =
                expected === Infinity
                  ? window.firstPageSize
                  : Math.min(expected, Math.max(stockPage.bytes, this.messageSize ?? 0))
              return { bytes, request: request(wanted) }
            })
        return Effect.map(reply, (page) => {
          if (page.traceOn !== undefined && bytesOf(page.body) > largeReply) proxyTurnsOf(routes).sawLargeReply()
          const pulled = interpret(page, offset, filter, asked.id !== 0)
          this.#brokerId = pulled.next === offset ? 0 : page.suggestWhichBrokerId
          if (!waits && this.messageSize === undefined)
            window.firstPageSize = Math.max(bytesOf(page.body), window.firstPageSize * 0.75)
          if (pulled.moved === undefined && pulled.next > offset) this.#learn(page, offset, asked.count, window)
          return pulled
        })
      },
    )
  }

  #learn({ body, maxOffset, nextBeginOffset }: Reply, offset: number, asked: number, window: ReceiveWindow): void {
    const scanned = nextBeginOffset - offset
    const weight = Math.min(scanned * this.density, 16) / 32
    const isWhole = this.filter.type === "TAG" && this.filter.tags.size === 0
    this.density = isWhole
      ? 1
      : Math.max(
          this.density +
            (Math.min(body.length / scanned, 1) - this.density) * (this.messageSize === undefined ? 1 : weight),
          1e-4,
        )
    if (body.length === 0) return
    this.messageSize = window.messageSize = bytesOf(body) / body.length
    this.pageCount = Math.max(this.pageCount, body.length)
    if (body.length < asked && nextBeginOffset < maxOffset) this.#shortCount = body.length
    else if (body.length > this.#shortCount) this.#shortCount = Infinity
  }

  /** Notes in `asked` which of the broker's servers it went to. */
  #send(
    route: Route,
    offset: number,
    asked: { readonly count: number; id: number },
    filter: Filter.Filter,
    mayWait: boolean,
  ): Effect.Effect<Reply, CallError> {
    const { call, requestTimeout, routes } = this.#shared
    const { brokerName, queueId, topic } = this.#queue
    const addresses = route.brokers.get(brokerName)?.addresses ?? new Map<number, string>()
    const id = (asked.id = addresses.has(this.#brokerId) ? this.#brokerId : Math.min(...addresses.keys()))
    const address = addresses.get(id)
    if (address === undefined) {
      return new ConnectionError({ address: brokerName, notSent: true, cause: "no NameServer lists it for this topic" })
    }
    const ban = readBansOf(routes).get(this.#group, topic, brokerName)
    if (ban !== undefined) return Effect.fail(ban)
    // A static topic's messages carry other offsets than its pulls do, so they would be skipped.
    if (route.isStatic)
      return new BrokerError({ address, code: ResponseCode.NotSupported, remark: "it is a static topic" })
    // A poll held by a slave would miss the master's return, since a slave takes 5 seconds to reconnect to it.
    const waits = mayWait && id === 0
    const request = {
      consumerGroup: this.#group,
      topic,
      queueId,
      brokerName,
      queueOffset: offset,
      maxMsgNums: asked.count,
      // It carries no commit: a broker could apply that after a later one.
      sysFlag: PullFlag.OwnFilter | (waits ? PullFlag.LongPoll : 0),
      commitOffset: 0,
      suspendTimeoutMillis: waits ? longPollMillis : 0,
      subVersion: 0n,
      subscription: filter.expression,
      expressionType: filter.type,
    }
    const timeout = requestTimeout * 3 + (waits ? longPollMillis + sweepMillis : 0)
    const pull = (): Effect.Effect<Reply, CallError> => call(address, Pull, request, timeout)
    return Effect.mapError(waits ? pull() : proxyTurnsOf(routes).run(pull), (error) => {
      if (!isBusy(error)) routes.suspect(address)
      const ids = [...addresses.keys()]
      this.#brokerId = ids[(ids.indexOf(id) + 1) % ids.length] ?? 0
      return error
    })
  }
}
