import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Scheduler from "effect/Scheduler"

interface Timer {
  readonly due: number
  readonly task: () => void
}

const epoch = Date.UTC(2030, 0, 10)
// Work that takes this many turns in one second would spin on a real machine too.
const maxTurns = 5000

/**
 * Virtual time. Effect's clock and scheduler both end here, and `run` never returns to Node's event loop, so nothing
 * outside can change the order of a run. It does TestClock's job at a small part of the cost of a wake.
 */
export class Loop {
  /** Milliseconds since the start. */
  now = 0
  /** How many fibers are asleep. */
  sleeping = 0
  readonly context: Context.Context<never>
  #ready: Array<{ task: (() => void) | undefined }> = []
  /** Latest first. */
  readonly #timers: Array<Timer> = []

  constructor() {
    const millis = () => epoch + this.now
    const nanos = () => BigInt(millis()) * 1_000_000n
    const clock: Clock.Clock = {
      currentTimeMillisUnsafe: millis,
      currentTimeMillis: Effect.sync(millis),
      currentTimeNanosUnsafe: nanos,
      currentTimeNanos: Effect.sync(nanos),
      monotonicTimeNanosUnsafe: nanos,
      monotonicTimeNanos: Effect.sync(nanos),
      sleep: (duration) => this.#sleep(Math.ceil(Duration.toMillis(duration))),
    }
    const scheduler = new Scheduler.MixedScheduler("async", (task) => {
      const turn: { task: (() => void) | undefined } = { task }
      this.#ready.push(turn)
      return () => (turn.task = undefined)
    })
    this.context = Context.add(Context.make(Clock.Clock, clock), Scheduler.Scheduler, scheduler)
  }

  /** Tasks that are due together run in the order given. */
  at(due: number, task: () => void): Timer {
    const timer = { due, task }
    this.#timers.splice(this.#timers.findLastIndex((other) => other.due > due) + 1, 0, timer)
    return timer
  }

  #sleep(millis: number): Effect.Effect<void> {
    if (millis <= 0) return Effect.yieldNow
    return Effect.callback((resume) => {
      this.sleeping++
      const timer = this.at(this.now + millis, () => {
        this.sleeping--
        resume(Effect.void)
      })
      return Effect.sync(() => {
        const index = this.#timers.lastIndexOf(timer)
        if (index === -1) return
        this.#timers.splice(index, 1)
        this.sleeping--
      })
    })
  }

  /** Runs until `isDone`, or until nothing is due by the limit. */
  run(isDone: () => boolean, limit: number, mostTurns = maxTurns): void {
    for (let turns = 0; ;) {
      while (this.#ready.length > 0) {
        if (++turns > mostTurns) throw new Error(`Something spins at ${this.now} ms.`)
        const ready = this.#ready
        this.#ready = []
        for (const turn of ready) turn.task?.()
      }
      const timer = isDone() ? undefined : this.#timers.pop()
      if (timer === undefined || timer.due > limit) return
      if (Math.floor(timer.due / 1000) > this.now / 1000) turns = 0
      this.now = timer.due
      timer.task()
    }
  }
}
