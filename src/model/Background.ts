import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as FiberSet from "effect/FiberSet"
import * as Scheduler from "effect/Scheduler"
import type * as Scope from "effect/Scope"
import * as Tracer from "effect/Tracer"
import * as Context from "effect/Context"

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

export const make: Effect.Effect<Background, never, Scope.Scope> = Effect.gen(function* () {
  const clock = yield* Clock.Clock
  const dispatcher = (yield* Scheduler.Scheduler).makeDispatcher()
  // Background work outlives the span that happened to be open at startup.
  const fork = yield* Effect.updateContext(FiberSet.makeRuntime(), (context: Context.Context<Scope.Scope>) =>
    Context.omit(Tracer.ParentSpan)(context),
  )
  const origin = clock.monotonicTimeNanosUnsafe()
  const now = (): number => Number(clock.monotonicTimeNanosUnsafe() - origin) / 1e6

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
