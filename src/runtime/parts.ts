import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { HealthService } from "../model/Health.ts"

/** Whether an address can be used, as far as Health knows. */
export type IsReachable = (address: string) => boolean

/** An open producer or consumer, as `RocketMQ.health` and `RocketMQ.drain` see it. */
export interface Part {
  /** Undefined while it has no topic in use. */
  readonly canSend?: (isReachable: IsReachable) => boolean | undefined
  readonly canConsume?: (isReachable: IsReachable) => boolean
  /** Starts no more handlers from this call on. The result waits for the running ones. */
  readonly drain?: () => Effect.Effect<void>
}

const parts = new WeakMap<HealthService, Set<Part>>()

/** Those of the client that has this Health. */
export const partsOf = (health: HealthService): Set<Part> => {
  const known = parts.get(health) ?? new Set()
  parts.set(health, known)
  return known
}

export const addPart = (health: HealthService, part: Part): Effect.Effect<void, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.sync(() => void partsOf(health).add(part)),
    () => Effect.sync(() => partsOf(health).delete(part)),
  )
