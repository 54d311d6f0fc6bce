import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"

/** Something that keeps this client from doing its work. */
export interface Problem {
  readonly kind:
    | "NameServerUnreachable"
    | "BrokerUnreachable"
    | "AccessDenied"
    | "TopicMissing"
    | "SendsFailing"
    | "ConsumeFailing"
    | "HandlerStuck"
    | "GroupMismatch"
    | "InternalError"
  /** The broker, topic, group or queue concerned. A kind has one problem per subject. */
  readonly subject: string
  readonly message: string
}

/** What a probe needs to know. */
export interface HealthReport {
  /** There is no problem at all. For alerts: one lost broker of many clears it. */
  readonly ok: boolean
  /** False only when no topic in use has a broker that takes writes. */
  readonly canSend: boolean
  /** False only when there are consumers, and none can read anything. */
  readonly canConsume: boolean
  readonly problems: ReadonlyArray<Problem>
}

/** What `Health` provides. */
export interface HealthService {
  /** Logs a problem when it is new; a repeat only updates its message. */
  readonly report: (problem: Problem) => Effect.Effect<void>
  /** Logs the recovery, if there was such a problem. */
  readonly clear: (kind: Problem["kind"], subject: string) => Effect.Effect<void>
  /** Drops a problem silently, because its subject no longer matters. */
  readonly forget: (kind: Problem["kind"], subject: string) => Effect.Effect<void>
  readonly current: Effect.Effect<Pick<HealthReport, "ok" | "problems">>
}

const maxProblems = 1000
// The others can pass by themselves; these need a person.
const serious: ReadonlySet<Problem["kind"]> = new Set(["AccessDenied", "GroupMismatch"])

export const make = (): HealthService => {
  const problems = new Map<string, Problem>()
  const keyOf = (kind: Problem["kind"], subject: string): string => `${kind} ${subject}`
  return {
    report: (problem) =>
      Effect.suspend(() => {
        const key = keyOf(problem.kind, problem.subject)
        const known = problems.has(key)
        if (!known && problems.size >= maxProblems) return Effect.void
        problems.set(key, problem)
        if (known) return Effect.void
        return (serious.has(problem.kind) ? Effect.logError : Effect.logWarning)(problem.message)
      }),
    clear: (kind, subject) =>
      Effect.suspend(() =>
        problems.delete(keyOf(kind, subject)) ? Effect.logInfo(`Recovered from ${kind}: ${subject}`) : Effect.void,
      ),
    forget: (kind, subject) => Effect.sync(() => void problems.delete(keyOf(kind, subject))),
    current: Effect.sync(() => ({ ok: problems.size === 0, problems: [...problems.values()] })),
  }
}

/** Where the other services report and clear their problems. */
export class Health extends Context.Service<Health, HealthService>()("effect-rocketmq/Health") {
  /** Keeps problems in memory, and logs each once. */
  static readonly layer: Layer.Layer<Health> = Layer.sync(Health, make)
}
