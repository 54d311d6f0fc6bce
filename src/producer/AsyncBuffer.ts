import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import { ClientClosedError, describe } from "../model/errors.ts"
import type { SendResult } from "../model/Message.ts"
import type { SendFailure } from "./errors.ts"
import type { ProducerSettings } from "./ProducerOptions.ts"

/** An accepted async send. */
export interface PendingSend {
  /** Its outcome. A failure that is seen here is not reported by `flush`. */
  readonly await: Effect.Effect<SendResult, SendFailure>
}

/** The same, for callers that cannot afford a fiber to wait on it. */
export interface Accepted extends PendingSend {
  readonly fiber: Fiber.Fiber<SendResult, SendFailure>
  readonly markSeen: () => void
}

interface Waiter {
  readonly size: number
  readonly admit: () => void
  readonly refuse: () => void
}

// Each failure is logged as well, so those past this many are not lost sight of.
const maxUnseen = 1000

/** The async sends that have not ended: bounded, admitted in call order, and with no failure left unheard. */
export class AsyncBuffer {
  bytes: number = 0
  readonly #settings: ProducerSettings
  readonly #running = new Set<Fiber.Fiber<SendResult, SendFailure>>()
  readonly #waiters = new Set<Waiter>()
  readonly #unseen = new Set<Cause.Cause<SendFailure>>()
  #admitting = false
  #closed = false

  constructor(settings: ProducerSettings) {
    this.#settings = settings
  }

  /** Waits for room, then runs the send in the background, with the caller's span and log annotations. */
  submit(send: Effect.Effect<SendResult, SendFailure>, size: number): Effect.Effect<Accepted, ClientClosedError> {
    return Effect.withFiber(({ context }) =>
      Effect.callback((resume) => {
        const refuse = (): void => resume(new ClientClosedError())
        const admit = (): void => resume(Effect.succeed(this.#start(Effect.runForkWith(context), send, size)))
        if (this.#closed) return refuse()
        if (this.#waiters.size === 0 && this.#fits(size)) return admit()
        const waiter = { size, admit, refuse }
        this.#waiters.add(waiter)
        return Effect.sync(() => {
          this.#waiters.delete(waiter)
          this.#admitWaiters()
        })
      }),
    )
  }

  /** Ends when those accepted so far have ended. */
  readonly settled: Effect.Effect<void> = Effect.suspend(() => Effect.asVoid(Fiber.awaitAll([...this.#running])))

  /** Fails with one reason for each failure that nobody has seen. */
  readonly flush: Effect.Effect<void, SendFailure> = Effect.flatMap(this.settled, () => {
    const reasons = [...this.#unseen].flatMap((cause) => cause.reasons)
    this.#unseen.clear()
    // Handlers by tag see the first reason, which must not be a stored message while a lost one hides behind it.
    const isStored = (reason: Cause.Reason<SendFailure>): number =>
      Number(Cause.isFailReason(reason) && reason.error._tag === "NotDurableError")
    return reasons.length === 0
      ? Effect.void
      : Effect.failCause(Cause.fromReasons(reasons.toSorted((a, b) => isStored(a) - isStored(b))))
  })

  /** Refuses those that still wait for room, and any that come later. */
  close(): void {
    this.#closed = true
    for (const waiter of this.#waiters) waiter.refuse()
    this.#waiters.clear()
  }

  /** Stops those that outlasted the producer, which only an interceptor can make them do. */
  readonly interrupt: Effect.Effect<void> = Effect.suspend(() => Fiber.interruptAll([...this.#running]))

  #fits(size: number): boolean {
    const { bufferBytes, bufferMessages } = this.#settings
    return this.#running.size === 0 || (this.#running.size < bufferMessages && this.bytes + size <= bufferBytes)
  }

  #start(
    run: <A, E>(effect: Effect.Effect<A, E>) => Fiber.Fiber<A, E>,
    send: Effect.Effect<SendResult, SendFailure>,
    size: number,
  ): Accepted {
    const fiber = run(send)
    let listeners = 0
    const markSeen = (): void => {
      listeners++
      const exit = fiber.pollUnsafe()
      if (exit !== undefined && Exit.isFailure(exit)) this.#unseen.delete(exit.cause)
    }
    this.bytes += size
    this.#running.add(fiber)
    fiber.addObserver((exit) => {
      if (Exit.isFailure(exit) && listeners === 0) {
        if (this.#unseen.size < maxUnseen) this.#unseen.add(exit.cause)
        run(Effect.logError(`An async send failed: ${describe(Cause.squash(exit.cause))}`))
      }
      this.bytes -= size
      this.#running.delete(fiber)
      this.#admitWaiters()
    })
    const outcome = Effect.suspend(() => {
      markSeen()
      return Effect.onInterrupt(Fiber.join(fiber), () => Effect.sync(() => listeners--))
    })
    return { fiber, markSeen, await: outcome }
  }

  #admitWaiters(): void {
    // A send that ends as it starts comes back here, and must not overtake or deepen the stack.
    if (this.#admitting) return
    this.#admitting = true
    for (const waiter of this.#waiters) {
      if (!this.#fits(waiter.size)) break
      this.#waiters.delete(waiter)
      waiter.admit()
    }
    this.#admitting = false
  }
}
