import * as DateTime from "effect/DateTime"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import type { NameServerError } from "../../cluster/nameServers.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import * as Address from "../../model/address.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import {
  type CallError,
  InvalidConfigError,
  type InvalidMessageError,
  type InvalidNameError,
  ProtocolError,
  type TopicNotFoundError,
} from "../../model/errors.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import * as Opt from "../../model/options.ts"
import { decodeOffsetId } from "../../protocol/OffsetId.ts"
import { receivedAsStored, toReceived } from "../../protocol/Received.ts"
import { QueryMessages, ViewMessage } from "../../protocol/requests/adminMessages.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import { makeCall, orNone } from "../../remoting/call.ts"
import { type AdminError, MessageNotFoundError } from "../errors.ts"
import * as Names from "../names.ts"
import { across, makeLocate } from "../servers.ts"
import type { Time } from "../time.ts"

/** Narrows a search by when messages were stored. Both ends are included. */
export interface SearchOptions {
  readonly from?: Time | undefined
  readonly to?: Time | undefined
  /** The newest this many are kept. Default: 100; at most 10,000. */
  readonly limit?: number | undefined
}

/** What a search found. */
export interface Matches {
  /** Oldest first. */
  readonly messages: ReadonlyArray<ReceivedMessage>
  /** There may be more: past `limit`, or past the 64 of one second that a broker's index can give. */
  readonly truncated: boolean
}

type Search = (
  topic: string,
  term: string,
  options?: SearchOptions,
) => Effect.Effect<Matches, InvalidNameError | InvalidConfigError | TopicNotFoundError | AdminError<Matches>>

export interface MessageOperations {
  /** The message with this `offsetMessageId`, if the id names one of this cluster's brokers. */
  readonly messageByOffsetId: (
    offsetMessageId: string,
  ) => Effect.Effect<ReceivedMessage, MessageNotFoundError | InvalidMessageError | CallError | NameServerError>
  /** Every copy in a topic of the message with this `messageId`: a send that was retried can have several. */
  readonly messagesById: Search
  /** The messages of a topic that have this key. */
  readonly messagesByKey: Search
}

interface Query {
  readonly topic: string
  readonly key: string
  readonly indexType: "K" | "U"
  readonly from: number
  readonly to: number
  readonly limit: number
}

const Options = Schema.Struct({
  from: Opt.orElse(Opt.time, 0),
  to: Opt.orElse(Opt.time, Number.MAX_SAFE_INTEGER),
  limit: Opt.orElse(Opt.integer(1, 10_000), 100),
} satisfies Opt.FieldsOf<SearchOptions>)

const pageSize = 64
// The index rounds a message's time down by less than this.
const indexStep = 1000

const canonical = (address: string): string => Address.join(Address.split(address))

export const make = Effect.gen(function* () {
  const { mapAddress } = yield* ClientConfig
  const routes = yield* RouteCache
  const names = yield* Names.make
  const call = yield* makeCall
  const locate = yield* makeLocate

  const messageByOffsetId: MessageOperations["messageByOffsetId"] = Effect.fn("Admin.messageByOffsetId")(
    function* (id) {
      const missing = (reason: string): MessageNotFoundError => new MessageNotFoundError({ id, reason })
      const decoded = decodeOffsetId(id.trim())
      if (decoded === undefined || decoded.commitLogOffset < 0n)
        return yield* missing("an offset id is 32 or 56 hex digits")
      // Whoever supplies the id chooses this address, so it is only ever compared.
      const wanted = canonical(mapAddress(decoded.address))
      const server = (yield* routes.cluster)
        .flatMap(({ addresses, name }) => [...addresses.values()].map((address) => ({ address, name })))
        .find(({ address }) => canonical(address) === wanted)
      if (server === undefined) {
        return yield* missing(
          `${wanted} is no running broker of this cluster. If it is a message id, give its topic too`,
        )
      }
      const offset = decoded.commitLogOffset
      const reply = yield* call(server.address, ViewMessage, { offset }).pipe(orNone(ResponseCode.SystemError))
      const stored = reply?.body.find(({ commitLogOffset }) => commitLogOffset === offset)
      if (stored === undefined) return yield* missing(`${server.name} has none at that position; it may have expired`)
      return yield* toReceived(stored, { brokerName: server.name, unwrap: names.unwrap })
    },
  )

  const searchAt = Effect.fnUntraced(function* (address: string, brokerName: string, query: Query) {
    const { from, indexType, key, limit, to, topic } = query
    const origin = { brokerName, unwrap: names.unwrap }
    // The index goes by hash and by second, so it also gives messages that do not match.
    const matches = (stored: StoredMessage): boolean => {
      if (stored.topic !== topic || stored.storeTimestamp < from || stored.storeTimestamp > to) return false
      const { keys, messageId } = receivedAsStored(stored, origin)
      return indexType === "U" ? messageId === key : keys.includes(key)
    }
    const beginTimestamp = Math.max(from - indexStep, 0)
    const seen = new Set<string>()
    const messages: Array<ReceivedMessage> = []
    let truncated = false
    for (let endTimestamp = to; endTimestamp >= beginTimestamp;) {
      const request = { topic, key, indexType, maxNum: pageSize, beginTimestamp, endTimestamp }
      const page = (yield* call(address, QueryMessages, request).pipe(orNone(ResponseCode.QueryNotFound)))?.body ?? []
      const before = seen.size
      for (const stored of page) {
        if (seen.size === seen.add(`${stored.commitLogOffset} ${stored.queueOffset}`).size || !matches(stored)) continue
        messages.push(
          yield* Effect.mapError(toReceived(stored, origin), (cause) => new ProtocolError({ address, cause })),
        )
      }
      if (page.length < pageSize || messages.length > limit) break
      const oldest = page.reduce((time, { storeTimestamp }) => Math.min(time, storeTimestamp), endTimestamp)
      // Nothing new: one second fills the page, and the rest of it is out of reach.
      const stuck = seen.size === before
      truncated ||= stuck
      endTimestamp = stuck ? oldest - indexStep : oldest
    }
    return { messages, truncated }
  })

  const search = (indexType: Query["indexType"], field: string): Search =>
    Effect.fn("Admin.search")(function* (name, term, options) {
      const key = (yield* Opt.check(Opt.text, term, field)).trim()
      if (key === "") return yield* new InvalidConfigError({ field, reason: "it is empty" })
      const query: Query = { topic: yield* names.topic(name), key, indexType, ...(yield* Opt.check(Options, options)) }
      if (query.to < query.from) return yield* new InvalidConfigError({ field: "to", reason: "it is before from" })
      // A slave has the index too, and is better than nothing.
      const servers = (yield* locate(query.topic)).map(({ address, broker, name }) => ({
        name,
        address: address ?? [...broker.addresses.values()][0],
      }))
      return yield* across(
        `search ${name}`,
        servers,
        (address, server) => searchAt(address, server.name, query),
        (parts): Matches => {
          const all = parts
            .flatMap((part) => part.messages)
            .toSorted((a, b) => DateTime.Order(a.storedAt, b.storedAt) || a.queueOffset - b.queueOffset)
          return {
            messages: all.slice(-query.limit),
            truncated: all.length > query.limit || parts.some((part) => part.truncated),
          }
        },
      )
    })

  return {
    messageByOffsetId,
    messagesById: search("U", "messageId"),
    messagesByKey: search("K", "key"),
  } satisfies MessageOperations
})
