import type * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Random from "effect/Random"
import type * as Scope from "effect/Scope"
import * as Background from "../../runtime/background.ts"
import * as IdleClock from "../idleClock.ts"
import type { Settings } from "../options.ts"
import { Interceptions } from "./interceptions.ts"
import { RequestLog } from "./requestLog.ts"
import { Timers } from "./timers.ts"

const offOnStock = {
  sqlFilters: "A stock broker refuses SQL filters: it needs enablePropertyFilter=true.",
  slaveReads: "A stock RocketMQ 5 slave refuses pulls: it needs slaveReadEnable=true.",
}

/** What the servers of one cluster share. Time, chance and scheduling come from here alone, so that a seed repeats a run. */
export interface World {
  readonly settings: Settings
  readonly background: Background.Background
  readonly timers: Timers
  /** The time and the timers of routine work. */
  readonly routine: { readonly clock: IdleClock.IdleClock; readonly now: () => number; readonly timers: Timers }
  /** A whole number from 0 to just below `bound`. */
  readonly random: (bound: number) => number
  readonly interceptions: Interceptions
  readonly requests: RequestLog
  /** Called whenever bytes move or a message is stored. */
  readonly watchers: Set<() => void>
  readonly stir: () => void
  /** Each ends a long poll whose filter has passed messages by, so that its group can commit past them. */
  readonly skippingPolls: Set<() => void>
  /** Whether a feature that stock brokers lack is on. A test that has not said is warned once. */
  readonly allows: (option: keyof typeof offOnStock) => boolean
  /** A number above all that it gave before. */
  readonly next: () => number
}

export const makeWorld = Effect.fnUntraced(function* (settings: Settings): Effect.fn.Return<World, never, Scope.Scope> {
  const onDefect = (cause: Cause.Cause<unknown>): void =>
    void background.fork(Effect.logError("A defect in the fake cluster", cause))
  const background = yield* Background.make(onDefect)
  const clock = yield* IdleClock.make
  const routine = yield* Effect.provideService(Background.make(onDefect), Clock.Clock, clock.clock)
  const random = yield* Random.Random
  const watchers = new Set<() => void>()
  const warned = new Set<string>()
  let count = 0
  return {
    settings,
    background,
    timers: new Timers(background),
    routine: { clock, now: routine.now, timers: new Timers(routine) },
    random: (bound) => Math.floor(random.nextDoubleUnsafe() * bound),
    interceptions: new Interceptions(),
    requests: new RequestLog(),
    watchers,
    skippingPolls: new Set(),
    stir: () => watchers.forEach((watcher) => watcher()),
    allows: (option) => {
      if (settings[option] === undefined && !warned.has(option)) {
        warned.add(option)
        background.fork(Effect.logWarning(`${offOnStock[option]} Set the fake cluster's ${option} to match yours.`))
      }
      return settings[option] ?? true
    },
    next: () => ++count,
  }
})
