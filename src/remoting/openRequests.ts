import type * as Effect from "effect/Effect"
import type { Command } from "../model/Command.ts"
import type { RemotingError } from "../model/errors.ts"
import { type Place, Roster } from "../runtime/roster.ts"

type Resume = (result: Effect.Effect<Command, RemotingError>) => void

/** One frame of ours, until it is answered, or written if it needs no answer. */
export class OpenRequest {
  readonly id: number
  readonly timeout: number
  readonly deadline: number
  readonly awaitsReply: boolean
  readonly resume: Resume
  /** Until it is written: its bytes, and its place among those that wait. */
  bytes: ReadonlyArray<Uint8Array> | undefined = undefined
  place: Place<OpenRequest> | undefined = undefined
  size: number = 0

  constructor(id: number, timeout: number, deadline: number, awaitsReply: boolean, resume: Resume) {
    this.id = id
    this.timeout = timeout
    this.deadline = deadline
    this.awaitsReply = awaitsReply
    this.resume = resume
  }
}

const idMask = 0x3fffffff

/** A connection's open calls, each at the low bits of its id. Not a Map, for the reason that a Roster is not a Set. */
export class OpenRequests {
  readonly #open = new Roster<OpenRequest>()
  #slots: Array<Place<OpenRequest> | undefined> = Array.from({ length: 16 })
  #lastId = 0

  get size(): number {
    return this.#open.size
  }

  /** An id for the next `add`. None comes again until 2^30 have passed, so a late reply meets no other call. */
  freeId(): number {
    if (this.size * 2 >= this.#slots.length) this.#grow()
    do this.#lastId = (this.#lastId + 1) & idMask
    while (this.#slots[this.#slotOf(this.#lastId)] !== undefined)
    return this.#lastId
  }

  add(call: OpenRequest): void {
    this.#slots[this.#slotOf(call.id)] = this.#open.add(call)
  }

  get(id: number): OpenRequest | undefined {
    const call = this.#slots[this.#slotOf(id)]?.item
    return call?.id === id ? call : undefined
  }

  /** Does nothing if it has left already. */
  remove(call: OpenRequest): void {
    const place = this.#slots[this.#slotOf(call.id)]
    if (place?.item !== call) return
    this.#slots[this.#slotOf(call.id)] = undefined
    this.#open.remove(place)
  }

  /** Oldest first. */
  toArray(): Array<OpenRequest> {
    return this.#open.toArray()
  }

  #slotOf(id: number): number {
    return id & (this.#slots.length - 1)
  }

  #grow(): void {
    const places = this.#slots
    this.#slots = Array.from({ length: places.length * 2 })
    for (const place of places) if (place?.item !== undefined) this.#slots[this.#slotOf(place.item.id)] = place
  }
}
