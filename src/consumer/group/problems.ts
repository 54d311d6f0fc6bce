import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { OffsetError } from "../../cluster/offsets.ts"
import * as Background from "../../runtime/background.ts"
import type { AccessDeniedError, BrokerError, InvalidConfigError } from "../../model/errors.ts"
import { Health, type Problem } from "../../model/Health.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { failuresToReport, pauseAfter } from "../../runtime/backoff.ts"

/** One party's say in a problem. Many queues can share a problem, which lasts while any has its flag up. */
export interface Flag {
  readonly raise: (message: string) => void
  readonly lower: () => void
  /** Lowers it without logging a recovery. */
  readonly drop: () => void
}

/** A refusal that only a person can lift. */
export type Refusal = AccessDeniedError | BrokerError

/** A consumer's or reader's problems, which `Health` forgets when the scope closes. */
export interface Problems {
  readonly flag: (kind: Problem["kind"], subject: string) => Flag
  /** A flag for requests to one broker, which goes up after a few failures in a row. */
  readonly failing: (activity: string, brokerName: string) => Failing
  readonly firstRefusal: Effect.Effect<never, Refusal>
}

export interface Failing {
  /** Counts a failure, and gives how long to pause. */
  readonly failed: (error: OffsetError | InvalidConfigError) => number
  readonly succeeded: () => void
  readonly drop: () => void
  /** Repeats a request until it succeeds. */
  readonly persist: <A>(request: Effect.Effect<A, OffsetError>) => Effect.Effect<A>
}

const lastingCodes: ReadonlySet<number> = new Set([
  ResponseCode.NoPermission,
  ResponseCode.SubscriptionParseFailed,
  ResponseCode.GroupNotExist,
])

export const isLasting = (error: OffsetError | InvalidConfigError): error is Refusal =>
  error._tag === "AccessDeniedError" || (error._tag === "BrokerError" && lastingCodes.has(error.code))

/** `who` names the owner in messages, such as `group billing`. */
export const make = Effect.fnUntraced(function* (who: string): Effect.fn.Return<Problems, never, Health | Scope.Scope> {
  const health = yield* Health
  const { fork } = yield* Background.make
  const refusal = Deferred.makeUnsafe<never, Refusal>()
  const raised = new Map<string, { readonly kind: Problem["kind"]; readonly subject: string; readonly by: Set<Flag> }>()
  yield* Effect.addFinalizer(() => Effect.forEach(raised.values(), ({ kind, subject }) => health.forget(kind, subject)))

  const flag = (kind: Problem["kind"], subject: string): Flag => {
    const key = `${kind} ${subject}`
    let up = false
    const end = (how: "clear" | "forget"): void => {
      if (!up) return
      up = false
      const by = raised.get(key)?.by
      if (!by?.delete(self) || by.size > 0) return
      raised.delete(key)
      fork(health[how](kind, subject))
    }
    const self: Flag = {
      raise: (message) => {
        up = true
        raised.set(key, { kind, subject, by: (raised.get(key)?.by ?? new Set<Flag>()).add(self) })
        fork(health.report({ kind, subject, message }))
      },
      lower: () => end("clear"),
      drop: () => end("forget"),
    }
    return self
  }

  const failing = (activity: string, brokerName: string): Failing => {
    const own = flag("ConsumeFailing", `${who} on ${brokerName}`)
    let failures = 0
    const failed = (error: OffsetError | InvalidConfigError): number => {
      if (++failures >= failuresToReport) {
        own.raise(`The ${who} cannot ${activity} ${brokerName}, and keeps trying. ${error.message}`)
        if (isLasting(error)) Deferred.doneUnsafe(refusal, Effect.fail(error))
      }
      return pauseAfter(failures)
    }
    const succeeded = (): void => {
      failures = 0
      own.lower()
    }
    const persist = <A>(request: Effect.Effect<A, OffsetError>): Effect.Effect<A> =>
      Effect.matchEffect(request, {
        onSuccess: (value) => Effect.as(Effect.sync(succeeded), value),
        onFailure: (error) => Effect.andThen(Effect.sleep(failed(error)), persist(request)),
      })
    return { failed, succeeded, drop: own.drop, persist }
  }

  return { flag, failing, firstRefusal: Deferred.await(refusal) }
})

/** Keeps `TopicMissing` up while a topic does not exist. */
export const missingTopic = (problems: Problems, who: string, topic: string): ((exists: boolean) => void) => {
  const flag = problems.flag("TopicMissing", `${topic} for ${who}`)
  const message = `The topic ${topic} does not exist, so the ${who} is waiting for it. Check the name and the namespace, or create it.`
  return (exists) => (exists ? flag.lower() : flag.raise(message))
}
