import * as Effect from "effect/Effect"
import { decodeProperties, Property } from "../../protocol/Properties.ts"
import { bodyCrc, type StoredMessage, storedSize } from "../../protocol/StoredMessage.ts"

import type { World } from "../server/world.ts"
import { Log } from "./log.ts"

/** A message before the broker gives it a place. */
export type Draft = Omit<StoredMessage, "queueOffset" | "commitLogOffset" | "storeTimestamp" | "storeHost" | "bodyCrc">

/** A stored message. */
export interface Entry extends StoredMessage {
  /** Its size on the wire. */
  readonly size: number
  /** Orders messages across brokers. */
  readonly sequence: number
}

/** One queue, by queue offset: `start` is its minimum and `end` its maximum. */
export type Queue = Pick<Log<Entry>, "start" | "end" | "at" | "search" | "toArray">

const emptyQueue: Queue = new Log<Entry>()
// What the heap needs for an entry, beside its bytes.
const entryOverhead = 400

/** The commit log and queues that a master and its slave share. The oldest messages go once it is full. */
export class Store {
  /** Each is called with every message that is stored. */
  readonly onAppend = new Set<(entry: Entry) => void>()
  /** Each is called with every message that is dropped, for room or by `cutTail`. */
  readonly onDrop = new Set<(entry: Entry) => void>()
  readonly #world: World
  readonly #log = new Log<Entry>()
  readonly #queues = new Map<string, Map<number, Log<Entry>>>()
  #nextOffset = 0n
  #bytes = 0

  constructor(world: World) {
    this.#world = world
  }

  queue(topic: string, queueId: number): Queue {
    return this.#queues.get(topic)?.get(queueId) ?? emptyQueue
  }

  /** A topic's messages, queue by queue. */
  messages(topic: string): Array<Entry> {
    return [...(this.#queues.get(topic)?.values() ?? [])].flatMap((queue) => queue.toArray())
  }

  at(commitLogOffset: bigint): Entry | undefined {
    const entry = this.#log.at(this.#log.search((other) => other.commitLogOffset >= commitLogOffset))
    return entry?.commitLogOffset === commitLogOffset ? entry : undefined
  }

  /** Whether a real broker would have to read this message from its disk. */
  isCold(entry: Entry | undefined): boolean {
    return entry !== undefined && this.#nextOffset - entry.commitLogOffset > this.#world.settings.pageCacheBytes
  }

  /** The messages that have this among their keys, or as their id. */
  withKey(topic: string, key: string): Array<Entry> {
    return this.messages(topic).filter((entry) => {
      if (!entry.properties.includes(key)) return false
      const properties = decodeProperties(entry.properties)
      return properties[Property.Id] === key || properties[Property.Keys]?.split(" ").includes(key)
    })
  }

  /** Forgets a topic's queues. Its messages stay in the log, as on a real broker. */
  deleteTopic(topic: string): void {
    this.#queues.delete(topic)
  }

  /** Loses the newest messages of all topics. Later ones take their offsets. */
  cutTail(count: number): void {
    for (let left = Math.min(count, this.#log.end - this.#log.start); left > 0; left--) {
      const newest = this.#log.pop() as Entry
      this.#nextOffset = newest.commitLogOffset
      this.#bytes -= newest.size + entryOverhead
      const queue = this.#queues.get(newest.topic)?.get(newest.queueId)
      if (queue?.at(queue.end - 1) === newest) queue.pop()
      for (const listener of this.onDrop) listener(newest)
    }
  }

  append(draft: Draft, storeHost: Uint8Array, storeTimestamp: number): Entry {
    const queues = this.#queues.get(draft.topic) ?? new Map<number, Log<Entry>>()
    const queue = queues.get(draft.queueId) ?? new Log<Entry>()
    this.#queues.set(draft.topic, queues.set(draft.queueId, queue))
    const entry = {
      ...draft,
      // A view would keep the whole chunk that it arrived in.
      body: new Uint8Array(draft.body),
      bodyCrc: bodyCrc(draft.body),
      queueOffset: queue.end,
      commitLogOffset: this.#nextOffset,
      storeHost,
      storeTimestamp,
      size: 0,
      sequence: this.#world.next(),
    }
    entry.size = storedSize(entry)
    this.#nextOffset += BigInt(entry.size)
    this.#bytes += entry.size + entryOverhead
    this.#log.push(entry)
    queue.push(entry)
    this.#makeRoom()
    for (const listener of this.onAppend) listener(entry)
    this.#world.stir()
    return entry
  }

  #makeRoom(): void {
    const { background, settings } = this.#world
    while (this.#bytes > settings.maxBytes / settings.brokers && this.#log.end - this.#log.start > 1) {
      if (this.#log.start === 0) {
        background.fork(Effect.logWarning("A fake broker is full and now drops its oldest messages. Raise maxBytes."))
      }
      const oldest = this.#log.shift() as Entry
      this.#bytes -= oldest.size + entryOverhead
      const queue = this.#queues.get(oldest.topic)?.get(oldest.queueId)
      if (queue?.at(queue.start) === oldest) queue.shift()
      for (const listener of this.onDrop) listener(oldest)
    }
  }
}
