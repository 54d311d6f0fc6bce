import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import type { CallError } from "../model/errors.ts"
import { endingOf } from "../protocol/SendRefusal.ts"
import { sizeOf, type StoredMessage } from "../protocol/StoredMessage.ts"
import { Window } from "../runtime/window.ts"

/** A pull or a pop, and the bytes that it is expected to bring. */
export interface Planned<A> {
  readonly bytes: number
  readonly request: Effect.Effect<A, CallError>
}

// More would only make messages wait in memory.
const near = { bytes: 1024 * 1024, requests: 32 }
const emptyReplySize = 256

export const bytesOf = (messages: ReadonlyArray<StoredMessage>): number =>
  messages.reduce((sum, message) => sum + sizeOf(message), 0)

/** The pulls or pops that one consumer has in flight at one broker. Those that find no room wait in line. */
export class ReceiveWindow {
  readonly window = new Window(near)
  /** Guesses for a queue that has not been read yet, from the broker's other queues. */
  messageSize: number = 1024
  firstPageSize: number = 16 * 1024
  readonly #now: () => number
  readonly #waiting = new Set<(isProbe: boolean) => void>()

  constructor(now: () => number) {
    this.#now = now
  }

  /** Whether one more request would go at once. */
  get isFree(): boolean {
    return this.#waiting.size === 0 && this.window.hasRoom
  }

  /** How many messages of this size to ask for, so that a few requests fill the window. */
  countFor(size: number): number {
    return Math.max(Math.floor(this.window.byteLimit / 3 / size), 1)
  }

  /** Plans a request when its turn comes, and makes it. With `isProbe`, it should ask for only one message. */
  run<A extends { readonly body: ReadonlyArray<StoredMessage> }>(
    plan: (isProbe: boolean) => Planned<A>,
  ): Effect.Effect<A, CallError> {
    return Effect.suspend(() => {
      let taken: { readonly bytes: number; readonly at: number } | undefined
      const begin = (isProbe: boolean): Effect.Effect<A, CallError> => {
        const { bytes, request } = plan(isProbe)
        this.window.take(1, bytes)
        taken = { bytes, at: this.#now() }
        return request
      }
      const inTurn = Effect.callback<A, CallError>((resume) => {
        if (this.isFree) return resume(begin(false))
        const start = (isProbe: boolean): void => resume(begin(isProbe))
        this.#waiting.add(start)
        return Effect.sync(() => this.#waiting.delete(start))
      })
      return Effect.onExit(inTurn, (exit) => Effect.sync(() => taken && this.#end(taken.bytes, taken.at, exit)))
    })
  }

  #end(
    bytes: number,
    startedAt: number,
    exit: Exit.Exit<{ readonly body: ReadonlyArray<StoredMessage> }, CallError>,
  ): void {
    const ending = Exit.isSuccess(exit) ? "answered" : endingOf(Result.getOrUndefined(Cause.findError(exit.cause)))
    const moved = Exit.isSuccess(exit) ? bytesOf(exit.value.body) + emptyReplySize : 0
    this.window.release(bytes, ending, startedAt, this.#now(), moved)
    // After a failure all go, so that they meet a broken broker together and not a few at each timeout.
    const hasFailed = Exit.hasFails(exit) && ending !== "busy"
    for (const start of hasFailed ? [...this.#waiting] : this.#waiting) {
      if (!hasFailed && !this.window.hasRoom) return
      if (this.#waiting.delete(start)) start(hasFailed)
    }
  }
}

/** Gives each broker its window. */
export const makeWindows = (now: () => number): ((broker: string) => ReceiveWindow) => {
  const windows = new Map<string, ReceiveWindow>()
  return (broker) => {
    const window = windows.get(broker) ?? new ReceiveWindow(now)
    windows.set(broker, window)
    return window
  }
}
