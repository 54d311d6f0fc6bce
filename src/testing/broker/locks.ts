import { type MessageQueue, queueKey } from "../../model/Message.ts"

interface Lock {
  readonly clientId: string
  readonly renewedAt: number
}

const expiryMillis = 60_000

/** The queue locks of ordered consumers. They belong to a client id, so they outlive its connection. */
export class Locks {
  readonly #byGroup = new Map<string, Map<string, Lock>>()
  readonly #now: () => number

  constructor(now: () => number) {
    this.#now = now
  }

  /** Takes or renews a lock, unless another client has it. */
  take(group: string, queue: MessageQueue, clientId: string): boolean {
    const locks = this.#byGroup.get(group) ?? new Map<string, Lock>()
    const lock = locks.get(queueKey(queue))
    if (lock !== undefined && lock.clientId !== clientId && this.#isLive(lock)) return false
    this.#byGroup.set(group, locks.set(queueKey(queue), { clientId, renewedAt: this.#now() }))
    return true
  }

  release(group: string, queue: MessageQueue, clientId: string): void {
    const locks = this.#byGroup.get(group)
    if (locks?.get(queueKey(queue))?.clientId === clientId) locks.delete(queueKey(queue))
  }

  holdsAny(group: string): boolean {
    return [...(this.#byGroup.get(group)?.values() ?? [])].some((lock) => this.#isLive(lock))
  }

  clear(): void {
    this.#byGroup.clear()
  }

  #isLive(lock: Lock): boolean {
    return this.#now() - lock.renewedAt <= expiryMillis
  }
}
