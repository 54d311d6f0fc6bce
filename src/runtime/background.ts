import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Scheduler from "effect/Scheduler"
import type * as Scope from "effect/Scope"
import * as Tracer from "effect/Tracer"
import { Roster } from "./roster.ts"

/** One timer for the earliest of many deadlines: a timer each would cost more than a send. */
export interface Alarm {
  /** Rings at that time, unless it is already set for earlier. After ringing it is unset. */
  readonly setFor: (time: number) => void
  readonly cancel: () => void
}

/** How the plain, mutable code of the hot path reaches Effect's clock, scheduler and fibers. */
export interface Background {
  /** Milliseconds on a clock that never steps back. */
  readonly now: () => number
  readonly epochMillis: () => number
  /** Starts an effect at once, in a fiber that ends with the scope. */
  readonly fork: <A, E>(effect: Effect.Effect<A, E>) => Fiber.Fiber<A, E>
  /** Runs a task after whatever is runnable now, which is how work is gathered without a linger. */
  readonly soon: (task: () => void) => void
  readonly alarm: (ring: () => void) => Alarm
}

/** Milliseconds since it was made. Every wait uses this, because the wall clock can jump. */
export const monotonicClock: Effect.Effect<() => number> = Effect.map(Clock.Clock, (clock) => {
  const origin = clock.monotonicTimeNanosUnsafe()
  return () => Number(clock.monotonicTimeNanosUnsafe() - origin) / 1e6
})

/** A FiberSet on a Roster, since every send request has a fiber. */
const makeFork: Effect.Effect<Background["fork"], never, Scope.Scope> = Effect.gen(function* () {
  // Background work outlives the span that happened to be open at startup.
  const run = Effect.runForkWith(Context.omit(Tracer.ParentSpan)(yield* Effect.context()))
  const fibers = new Roster<Fiber.Fiber<unknown, unknown>>()
  let isClosed = false
  yield* Effect.addFinalizer(() => {
    isClosed = true
    return Fiber.interruptAll(fibers.toArray())
  })
  return (effect) => {
    const fiber = run(isClosed ? Effect.interrupt : effect)
    // Its first steps may have closed the scope.
    if (isClosed) fiber.interruptUnsafe()
    const place = fibers.add(fiber)
    fiber.addObserver(() => fibers.remove(place))
    return fiber
  }
})

export const make: Effect.Effect<Background, never, Scope.Scope> = Effect.gen(function* () {
  const clock = yield* Clock.Clock
  const dispatcher = (yield* Scheduler.Scheduler).makeDispatcher()
  const fork = yield* makeFork
  const now = yield* monotonicClock

  const alarm = (ring: () => void): Alarm => {
    let setAt = Infinity
    let sleeper: Fiber.Fiber<void> | undefined
    const cancel = (): void => {
      sleeper?.interruptUnsafe()
      sleeper = undefined
      setAt = Infinity
    }
    const wake = Effect.sync(() => {
      sleeper = undefined
      setAt = Infinity
      ring()
    })
    const setFor = (time: number): void => {
      if (time >= setAt) return
      cancel()
      setAt = time
      // Timers fire before sockets are read: without the yield, a stalled process would miss replies that it has.
      sleeper = fork(Effect.sleep(Math.ceil(time - now())).pipe(Effect.andThen(Effect.yieldNow), Effect.andThen(wake)))
    }
    return { setFor, cancel }
  }

  return {
    now,
    epochMillis: () => clock.currentTimeMillisUnsafe(),
    fork,
    soon: (task) => dispatcher.scheduleTask(task, 0),
    alarm,
  }
})
