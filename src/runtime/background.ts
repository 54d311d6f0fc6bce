import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Option from "effect/Option"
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

/** How the plain, mutable code of the data path reaches Effect's clock, scheduler and fibers. */
export interface Background {
  /** Milliseconds on a clock that never steps back. */
  readonly now: () => number
  readonly epochMillis: () => number
  /** Starts the work of one message or request at once, in a fiber that ends with the scope. */
  readonly fork: <A>(effect: Effect.Effect<A>) => Fiber.Fiber<A>
  /** Runs a task after whatever is runnable now, which is how work is gathered without a delay. */
  readonly soon: (task: () => void) => void
  readonly alarm: (ring: () => void) => Alarm
}

/** Milliseconds since it was made. Every wait uses this, because the wall clock can jump. */
export const monotonicClock: Effect.Effect<() => number> = Effect.map(Clock.Clock, (clock) => {
  const origin = clock.monotonicTimeNanosUnsafe()
  return () => Number(clock.monotonicTimeNanosUnsafe() - origin) / 1e6
})

/** The caller's services, without the span that happens to be open: background work outlives it. */
export const backgroundContext = <R = never>(): Effect.Effect<Context.Context<R>, never, R> =>
  Effect.map(Effect.context<R>(), (context) =>
    Option.isNone(Context.getOption(context, Tracer.ParentSpan))
      ? context
      : (Context.omit(Tracer.ParentSpan)(context) as Context.Context<R>),
  )

/** `onDefect` hears of every fiber, task and alarm that fails. */
export const make = Effect.fnUntraced(function* (
  onDefect: (cause: Cause.Cause<unknown>) => void,
): Effect.fn.Return<Background, never, Scope.Scope> {
  const clock = yield* Clock.Clock
  const dispatcher = (yield* Scheduler.Scheduler).makeDispatcher()
  const now = yield* monotonicClock
  const run = Effect.runForkWith(yield* backgroundContext())
  // Not a FiberSet, since every send request has a fiber. See Roster.
  const fibers = new Roster<Fiber.Fiber<unknown>>()
  let isClosed = false
  yield* Effect.addFinalizer(() => {
    isClosed = true
    return Fiber.interruptAll(fibers.toArray())
  })

  const fork: Background["fork"] = (effect) => {
    const fiber = run(isClosed ? Effect.interrupt : effect)
    // Its first steps may have closed the scope.
    if (isClosed) fiber.interruptUnsafe()
    const place = fibers.add(fiber)
    fiber.addObserver((exit) => {
      fibers.remove(place)
      if (Exit.isFailure(exit) && Cause.hasDies(exit.cause)) onDefect(exit.cause)
    })
    return fiber
  }

  const soon: Background["soon"] = (task) =>
    dispatcher.scheduleTask(() => {
      try {
        task()
      } catch (defect) {
        onDefect(Cause.die(defect))
      }
    }, 0)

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
      // Timers fire before sockets are read: without the yield, a stalled process would time out on replies already received.
      sleeper = fork(Effect.sleep(Math.ceil(time - now())).pipe(Effect.andThen(Effect.yieldNow), Effect.andThen(wake)))
    }
    return { setFor, cancel }
  }

  return { now, epochMillis: () => clock.currentTimeMillisUnsafe(), fork, soon, alarm }
})
