import type { CallError } from "../model/errors.ts"
import type { RouteCacheService } from "./RouteCache.ts"

/** A broker checks a group's bans only on a pull that has no filter of its own, so the client must keep them itself. */
export class ReadBans {
  readonly #bans = new Map<string, CallError>()

  /** The broker's refusal, if this group may not read the topic there. */
  get(group: string, topic: string, brokerName: string): CallError | undefined {
    return this.#bans.size === 0 ? undefined : this.#bans.get(`${group} ${topic} ${brokerName}`)
  }

  /** Undefined lifts it, which whoever sets a ban must do in the end. */
  set(group: string, topic: string, brokerName: string, refusal: CallError | undefined): void {
    const key = `${group} ${topic} ${brokerName}`
    if (refusal === undefined) this.#bans.delete(key)
    else this.#bans.set(key, refusal)
  }
}

const byClient = new WeakMap<RouteCacheService, ReadBans>()

/** Those of the client that has these routes. */
export const readBansOf = (routes: RouteCacheService): ReadBans => {
  let bans = byClient.get(routes)
  if (bans === undefined) byClient.set(routes, (bans = new ReadBans()))
  return bans
}
