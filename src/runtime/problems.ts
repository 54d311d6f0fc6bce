import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { HealthService, Problem } from "../model/Health.ts"
import type { Alarm, Background } from "./background.ts"

interface Raised {
  problem: Problem
  readonly by: Set<Flag>
}

/** The problems that one part of the client has in `Health`. Plain code can raise them, and the scope's end drops them. */
export class Problems {
  readonly #health: HealthService
  readonly #background: Background
  readonly #tell: (update: Effect.Effect<void>) => void
  readonly #raised = new Map<string, Raised>()
  /** When each problem that ends by itself does so. */
  readonly #temporary = new Map<string, { readonly flag: Flag; until: number }>()
  readonly #alarm: Alarm

  /** `tell` runs an update of Health until it succeeds. */
  constructor(health: HealthService, background: Background, tell: (update: Effect.Effect<void>) => void) {
    this.#health = health
    this.#background = background
    this.#tell = tell
    this.#alarm = background.alarm(() => {
      for (const [key, { flag, until }] of this.#temporary) {
        if (until > background.now()) this.#alarm.setFor(until)
        else if (this.#temporary.delete(key)) flag.drop()
      }
    })
  }

  flag(kind: Problem["kind"], subject: string): Flag {
    return new Flag(this, kind, subject)
  }

  /** Raises a problem that ends by itself unless it is raised again in time. Returns whether it is new. */
  raiseFor(millis: number, { kind, message, subject }: Problem): boolean {
    const key = `${kind} ${subject}`
    const known = this.#temporary.get(key)
    const temporary = known ?? { flag: this.flag(kind, subject), until: 0 }
    temporary.until = this.#background.now() + millis
    this.#temporary.set(key, temporary)
    this.#alarm.setFor(temporary.until)
    if (known === undefined) temporary.flag.raise(message)
    return known === undefined
  }

  get hasTemporary(): boolean {
    return this.#temporary.size > 0
  }

  /** Ends a problem of `raiseFor` early. */
  recover(kind: Problem["kind"], subject: string): void {
    const key = `${kind} ${subject}`
    this.#temporary.get(key)?.flag.lower()
    this.#temporary.delete(key)
  }

  /** For `Flag`: raises it with a message, or ends it. */
  update(flag: Flag, change: { readonly message: string } | "clear" | "forget"): void {
    const { kind, subject } = flag
    const key = `${kind} ${subject}`
    const by = this.#raised.get(key)?.by ?? new Set()
    if (typeof change === "object") this.#raised.set(key, { problem: { kind, subject, ...change }, by: by.add(flag) })
    else if (by.delete(flag) && by.size === 0) this.#raised.delete(key)
    else return
    // It reads the state when it runs, so that a repeat after a defect in Health is still right.
    this.#tell(
      Effect.suspend(() => {
        const raised = this.#raised.get(key)
        if (raised !== undefined) return this.#health.report(raised.problem)
        return change === "clear" ? this.#health.clear(kind, subject) : this.#health.forget(kind, subject)
      }),
    )
  }

  readonly dropOnClose: Effect.Effect<void, never, Scope.Scope> = Effect.addFinalizer(() =>
    Effect.forEach(this.#raised.values(), ({ problem }) => this.#health.forget(problem.kind, problem.subject)),
  )
}

/** One reporter of a problem. Many queues can share a problem, which lasts while any of them has its flag up. */
export class Flag {
  readonly kind: Problem["kind"]
  readonly subject: string
  readonly #problems: Problems
  #isUp = false

  constructor(problems: Problems, kind: Problem["kind"], subject: string) {
    this.#problems = problems
    this.kind = kind
    this.subject = subject
  }

  raise(message: string): void {
    this.#isUp = true
    this.#problems.update(this, { message })
  }

  /** Raises it with a message, or lowers it without one. */
  set(message: string | undefined): void {
    if (message === undefined) this.lower()
    else this.raise(message)
  }

  lower(): void {
    this.#end("clear")
  }

  /** Lowers it without logging a recovery, because its subject no longer matters. */
  drop(): void {
    this.#end("forget")
  }

  #end(how: "clear" | "forget"): void {
    if (!this.#isUp) return
    this.#isUp = false
    this.#problems.update(this, how)
  }
}
