import type * as Duration from "effect/Duration"
import type * as Schema from "effect/Schema"
import * as Opt from "../model/options.ts"
import { Fifo } from "../runtime/fifo.ts"
import type { World } from "./server/world.ts"

/** A link between clients in memory and servers. */
export interface LinkOptions {
  /** Half of it is added each way. Default: none. */
  readonly roundTrip?: Duration.Input | undefined
  /** Each way, shared by all the connections that cross it. Default: no limit. */
  readonly bytesPerSecond?: number | undefined
}

export const fields = {
  roundTrip: Opt.orElse(Opt.delay, 0),
  bytesPerSecond: Opt.orElse(Opt.limit(), Infinity),
} satisfies Opt.FieldsOf<LinkOptions>

/** A link, and until when each of its directions is taken. */
export interface Shape extends Schema.Struct.Type<typeof fields> {
  readonly busyUntil: { up: number; down: number }
}

// A large frame arrives in pieces, as it does over TCP.
const pieceMillis = 50

/** One direction of one connection. It keeps the order of what it carries, also when the link changes. */
export class Direction {
  readonly #world: World
  readonly #way: "up" | "down"
  readonly #shapeNow: () => Shape | undefined
  readonly #waiting = new Fifo<{ readonly due: number; readonly arrive: () => void }>()

  constructor(world: World, way: "up" | "down", shapeNow: () => Shape | undefined) {
    this.#world = world
    this.#way = way
    this.#shapeNow = shapeNow
  }

  get isImmediate(): boolean {
    return this.#waiting.size === 0 && this.#shapeNow() === undefined
  }

  /** Calls `arrive` with each piece in turn. With no bytes, it calls it once, after all that went before. */
  carry(bytes: Uint8Array, arrive: (piece: Uint8Array) => void): void {
    if (this.isImmediate) return arrive(bytes)
    const { busyUntil, bytesPerSecond, roundTrip } = this.#shapeNow() ?? {
      busyUntil: { up: 0, down: 0 },
      bytesPerSecond: Infinity,
      roundTrip: 0,
    }
    const size = Math.min(Math.ceil((bytesPerSecond * pieceMillis) / 1000), Math.max(bytes.length, 1))
    for (let start = 0; start === 0 || start < bytes.length; start += size) {
      const piece = bytes.subarray(start, start + size)
      const sentAt =
        Math.max(busyUntil[this.#way], this.#world.background.now()) + (piece.length * 1000) / bytesPerSecond
      busyUntil[this.#way] = sentAt
      this.#waiting.push({ due: sentAt + roundTrip / 2, arrive: () => arrive(piece) })
      if (this.#waiting.size === 1) this.#schedule()
    }
  }

  #schedule(): void {
    const { background, timers } = this.#world
    const first = this.#waiting.at(0)
    if (first === undefined) return
    timers.after(Math.max(first.due - background.now(), 0), () => {
      first.arrive()
      this.#waiting.shift()
      this.#schedule()
    })
  }
}
