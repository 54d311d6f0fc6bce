import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import type { Alarm, Background } from "../../runtime/background.ts"
import { Fifo } from "../../runtime/fifo.ts"
import { type Place, Roster } from "../../runtime/roster.ts"
import type { Call, Processor } from "./processor.ts"
import type { Flag } from "../group/problems.ts"
import type { Settings } from "../options.ts"
import type { Handlers, Job, JobQueue } from "./delivery.ts"

export interface RunnerOptions {
  readonly settings: Settings
  readonly background: Background
  readonly processor: Processor
  /** What handlers run with. */
  readonly context: Context.Context<never>
  readonly stuck: Flag
  /** False while a stream's reader has not asked for more. */
  readonly isWanted: () => boolean
}

interface Running {
  readonly jobQueue: JobQueue
  readonly call: Call
  readonly fiber: Fiber.Fiber<unknown, unknown>
  readonly startedAt: number
}

// Handlers that never wait would otherwise keep sockets and timers waiting until the whole buffer is handled.
const sliceMillis = 5
const sliceJobs = 4096
// A jobQueue's messages lie together in memory, so it keeps its turn for this many handlers that end without waiting.
const turnJobs = 64
// PullLoop the clock is a tenth of the cost of a quick handler, so a run of them shares ever fewer readings.
const quickMillis = 0.1
const longestStride = 16

/**
 * Runs the lanes' jobs, a bounded number at once. Each has a fiber of its own, which costs about 0.1 µs, so that a
 * handler's child fibers end with it and interrupting it touches nothing else. One timer serves all their deadlines.
 */
export class Runner implements Handlers {
  readonly #options: RunnerOptions
  readonly #fork: (effect: Effect.Effect<unknown, unknown>) => Fiber.Fiber<unknown, unknown>
  readonly #alarm: Alarm
  readonly #ready = new Set<JobQueue>()
  /** The ready lanes, in the order of their turns. */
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
    this.#fork = Effect.runForkWith(options.context)
    this.#alarm = options.background.alarm(() => this.#checkDeadlines())
  }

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

  /** Interrupts every handler, and gives how many there were. */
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
        // Handlers that compute for long must not hold up the other lanes for a whole turn.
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
    const { background, processor, settings } = this.#options
    const call = processor.begin(job)
    const fiber = this.#fork(processor.run(call))
    const exit = fiber.pollUnsafe()
    if (exit !== undefined) {
      processor.end(call, exit)
      return "ended"
    }
    const now = background.now()
    const running = { jobQueue, call, fiber, startedAt: now }
    const place = this.#running.add(running)
    this.#alarm.setFor(now + Math.min(settings.stuckAfter, settings.handlerTimeout))
    fiber.addObserver((ended) => this.#finish(place, call, ended))
    // The handler itself may have set off the closing, before it was listed.
    if (this.#state === "aborted") this.#cut(running, "returned")
    return "running"
  }

  #finish(place: Place<Running>, call: Call, exit: Exit.Exit<unknown, unknown>): void {
    this.#running.remove(place)
    this.#options.processor.end(call, exit)
    if (this.#isStuck) this.#checkStuck()
    this.pump()
  }

  #cut({ call, fiber }: Running, why: NonNullable<Call["cutShort"]>): void {
    if (call.cutShort !== undefined) return
    call.cutShort = why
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
      `A handler of group ${settings.group} has run for over ${settings.stuckAfter} ms on ${processor.describe(oldest.call)}, which holds back that queue's offset.`,
    )
  }

  #checkDeadlines(): void {
    const { background, settings } = this.#options
    const now = background.now()
    this.#checkStuck()
    for (const running of this.#running.toArray()) {
      const stuckAt = running.startedAt + settings.stuckAfter
      const timeoutAt = running.startedAt + settings.handlerTimeout
      if (now >= timeoutAt) this.#cut(running, "timeout")
      else this.#alarm.setFor(timeoutAt)
      if (now < stuckAt) this.#alarm.setFor(stuckAt)
    }
  }
}
