import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import * as Scope from "effect/Scope"
import type { Alarm, Background } from "../../runtime/background.ts"
import { Fifo } from "../../runtime/fifo.ts"
import type { Flag } from "../../runtime/problems.ts"
import { type Place, Roster } from "../../runtime/roster.ts"
import { failureIn } from "../../runtime/userEffect.ts"
import type { Settings } from "../options.ts"
import type { Job, JobQueue } from "./delivery.ts"
import { handlerRole } from "./failure.ts"
import type { Run, Processor } from "./processor.ts"

export interface RunnerOptions {
  readonly settings: Settings
  readonly background: Background
  readonly processor: Processor["Service"]
  /** What handlers run with. */
  readonly context: Context.Context<never>
  readonly stuck: Flag
  /** False while a stream's reader has not asked for more. */
  readonly isWanted: () => boolean
}

type Ending = Exit.Exit<unknown, unknown>

interface Running {
  readonly jobQueue: JobQueue
  readonly run: Run
  readonly fiber: Fiber.Fiber<unknown, unknown>
  readonly startedAt: number
}

// Handlers that never wait would otherwise keep sockets and timers waiting until the whole buffer is handled.
const sliceMillis = 5
const sliceJobs = 4096
// A job queue's messages lie together in memory, so it keeps its turn for this many handlers that end without waiting.
const turnJobs = 64
// Reading the clock is a tenth of the cost of a quick handler, so it is read less often while handlers are quick.
const quickMillis = 0.1
const longestStride = 16

/**
 * Runs the job queues' jobs, a bounded number at once. Each has a fiber of its own, which costs about 0.1 µs, so that a
 * handler's child fibers end with it and interrupting it touches nothing else. One timer serves all their deadlines.
 */
export class Runner {
  static readonly key = Context.Service<Runner>("effect-rocketmq/consumer/Runner")
  readonly #options: RunnerOptions
  readonly #alarm: Alarm
  readonly #ready = new Set<JobQueue>()
  /** The ready job queues, in the order of their turns. */
  readonly #turns = new Fifo<JobQueue>()
  /** Oldest first. A handler that ends without waiting never gets here. */
  readonly #running = new Roster<Running>()
  readonly #idle = Latch.makeUnsafe(false)
  #state: "open" | "paused" | "closed" | "aborted" = "open"
  #pumping = false
  #pumpDue = false
  #sliceEnd: number | undefined
  #sliceLeft = 0
  #turnLeft = turnJobs
  #isStuck = false

  constructor(options: RunnerOptions) {
    this.#options = options
    this.#alarm = options.background.alarm(() => this.#checkDeadlines())
  }

  /** Says that a job queue has something to run. Repeats are harmless. */
  readonly offer = (jobQueue: JobQueue): void => {
    if (!this.#ready.has(jobQueue)) {
      this.#ready.add(jobQueue)
      this.#turns.push(jobQueue)
    }
    if (this.#pumping || this.#pumpDue) return
    this.#pumpDue = true
    const { soon } = this.#options.background
    // Two turns, so that the next pull is written first and the broker works on it meanwhile.
    soon(() =>
      soon(() => {
        this.#pumpDue = false
        this.pump()
      }),
    )
  }

  /** Interrupts the running handlers of one job queue. Their messages are settled as `"returned"`. */
  readonly interrupt = (jobQueue: JobQueue): void => {
    for (const running of this.#running.toArray()) if (running.jobQueue === jobQueue) this.#cut(running, "returned")
  }

  setPaused(paused: boolean): void {
    if (this.#state !== "open" && this.#state !== "paused") return
    this.#state = paused ? "paused" : "open"
    this.pump()
  }

  /** Starts no more handlers, and ends when the running ones have. */
  drain(): Effect.Effect<void> {
    if (this.#state !== "aborted") this.#state = "closed"
    this.pump()
    return this.#idle.await
  }

  /** Interrupts every handler, and returns how many there were. */
  abort(): number {
    const count = this.#running.size
    this.#state = "aborted"
    for (const running of this.#running.toArray()) this.#cut(running, "returned")
    return count
  }

  /** Starts as many jobs as may run. */
  pump(): void {
    if (this.#pumping) return
    const { background, isWanted, settings } = this.#options
    this.#pumping = true
    let now = -Infinity
    let stride = 1
    let untilReading = 1
    while (this.#state === "open" && this.#ready.size > 0 && this.#running.size < settings.concurrency && isWanted()) {
      if (--untilReading === 0) {
        const before = now
        now = background.now()
        untilReading = stride = now - before < quickMillis ? Math.min(2 * stride, longestStride) : 1
      }
      if (!this.#sliceAllows(now)) {
        // Handlers that compute for long must not hold up the other job queues for a whole turn.
        this.#turnLeft = 1
        break
      }
      const jobQueue = this.#turns.at(0) as JobQueue
      const job = jobQueue.take()
      const hasEnded = job !== undefined && this.#start(jobQueue, job) === "ended"
      if (hasEnded && --this.#turnLeft > 0) continue
      this.#turnLeft = turnJobs
      this.#turns.shift()
      if (job === undefined) this.#ready.delete(jobQueue)
      else this.#turns.push(jobQueue)
    }
    this.#pumping = false
    if ((this.#state === "closed" || this.#state === "aborted") && this.#running.size === 0) this.#idle.openUnsafe()
  }

  #sliceAllows(now: number): boolean {
    if (this.#sliceEnd === undefined) {
      this.#sliceEnd = now + sliceMillis
      this.#sliceLeft = sliceJobs
      this.#options.background.soon(() => {
        this.#sliceEnd = undefined
        this.pump()
      })
    }
    return now <= this.#sliceEnd && this.#sliceLeft-- > 0
  }

  #start(jobQueue: JobQueue, job: Job): "ended" | "running" {
    const { background, context, processor, settings } = this.#options
    const run = processor.begin(job)
    const scope = Scope.makeUnsafe()
    const fiber = Effect.runForkWith(Context.add(context, Scope.Scope, scope))(processor.process(run))
    const exit = fiber.pollUnsafe()
    if (exit !== undefined && scope.state._tag === "Empty") {
      this.#closeScope(scope, exit, run, processor.end)
      return "ended"
    }
    const now = background.now()
    const running = { jobQueue, run, fiber, startedAt: now }
    const place = this.#running.add(running)
    this.#alarm.setFor(now + Math.min(settings.stuckAfter, settings.handlerTimeout))
    fiber.addObserver((ended) => this.#closeScope(scope, ended, place, this.#finish))
    // The handler itself may have set off the closing, before it was listed.
    if (this.#state === "aborted") this.#cut(running, "returned")
    return "running"
  }

  /** Checks a handler's result and runs its finalizers, which can fail it too. */
  #closeScope<A>(scope: Scope.Closeable, exit: Ending, owner: A, then: (owner: A, result: Ending) => void): void {
    const result = (Exit.isSuccess(exit) && failureIn(handlerRole, exit.value)) || exit
    const closing = Scope.closeUnsafe(scope, result)
    if (closing === undefined) return then(owner, result)
    Effect.runForkWith(this.#options.context)(closing).addObserver((closed) =>
      then(owner, Exit.isSuccess(result) ? closed : result),
    )
  }

  readonly #finish = (place: Place<Running>, result: Ending): void => {
    const { run } = place.item as Running
    this.#running.remove(place)
    this.#options.processor.end(run, result)
    if (this.#isStuck) this.#checkStuck()
    this.pump()
  }

  #cut({ run, fiber }: Running, why: NonNullable<Run["cutShort"]>): void {
    if (run.cutShort !== undefined) return
    run.cutShort = why
    fiber.interruptUnsafe()
  }

  #checkStuck(): void {
    const { background, processor, settings, stuck } = this.#options
    const oldest = this.#running.first
    const wasStuck = this.#isStuck
    this.#isStuck = oldest !== undefined && background.now() >= oldest.startedAt + settings.stuckAfter
    if (oldest === undefined || !this.#isStuck) return this.#state === "aborted" ? stuck.drop() : stuck.lower()
    if (wasStuck) return
    stuck.raise(
      `A handler of group ${settings.group} has run for over ${settings.stuckAfter} ms on ${processor.describe(oldest.run)}, which holds back that queue's offset.`,
    )
  }

  #checkDeadlines(): void {
    const { background, settings } = this.#options
    const now = background.now()
    for (const running of this.#running.toArray()) {
      const stuckAt = running.startedAt + settings.stuckAfter
      const timeoutAt = running.startedAt + settings.handlerTimeout
      if (now >= timeoutAt) this.#cut(running, "timeout")
      else this.#alarm.setFor(timeoutAt)
      if (now < stuckAt) this.#alarm.setFor(stuckAt)
    }
    this.#checkStuck()
  }
}
