import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import type { RouteCacheService } from "./RouteCache.ts"

/** While a proxy writes a reply of about this size, it drops the other replies of that connection. */
export const largeReply = 48 * 1024
const pullsInTurn = 1000

/** Makes a client's pulls through a proxy take turns, for a while after each large reply. */
export class ProxyTurns {
  readonly #turn = Semaphore.makeUnsafe(1)
  /** How many more pulls take turns. */
  #left = 0

  sawLargeReply(): void {
    this.#left = pullsInTurn
  }

  run<A, E>(pull: () => Effect.Effect<A, E>): Effect.Effect<A, E> {
    if (this.#left === 0) return pull()
    this.#left--
    return this.#turn.withPermit(Effect.suspend(pull))
  }
}

const byClient = new WeakMap<RouteCacheService, ProxyTurns>()

/** Those of the client that has these routes. */
export const proxyTurnsOf = (routes: RouteCacheService): ProxyTurns => {
  let turns = byClient.get(routes)
  if (turns === undefined) byClient.set(routes, (turns = new ProxyTurns()))
  return turns
}
