import type { Cancel } from "../server/timers.ts"
import type { Broker } from "./broker.ts"
import { Log } from "./log.ts"
import type { Entry } from "./store.ts"

/** A popped batch, which blocks its lite topic for its group. */
interface Block {
  readonly popTime: number
  readonly end: number
  /** When each message that is not acknowledged stops blocking, by offset. */
  readonly visibleAt: Map<number, number>
  cancel?: Cancel
}

/** One lite topic on one broker. */
export class LiteQueue {
  readonly messages = new Log<Entry>()
  /** By group. A restart forgets them. */
  readonly blocks = new Map<string, Block>()
  readonly #broker: Broker
  readonly #name: string
  readonly #onFree: (group: string) => void

  constructor(broker: Broker, name: string, onFree: (group: string) => void) {
    this.#broker = broker
    this.#name = name
    this.#onFree = onFree
  }

  #commit(group: string, offset: number): void {
    this.#broker.group(group).offsets.set(this.#name, 0, offset)
    this.#broker.world.stir()
  }

  /** With none stored, a group starts at the last message unless the first is still in memory. */
  offsetOf(group: string): number {
    const { end, start } = this.messages
    const stored = this.#broker.groups.get(group)?.offsets.get(this.#name, 0)
    return Math.max(stored ?? (this.#broker.store.isCold(this.messages.at(0)) ? end - 1 : 0), start)
  }

  #blockedFor(group: string): number {
    return Math.max(0, ...(this.blocks.get(group)?.visibleAt.values() ?? [])) - this.#broker.world.background.now()
  }

  #watch(group: string, block: Block): void {
    block.cancel?.()
    const millis = this.#blockedFor(group)
    if (millis <= 0) this.#onFree(group)
    else block.cancel = this.#broker.after(millis, () => this.#onFree(group))
  }

  pop(group: string, most: number, popTime: number, invisibleTime: number): Array<readonly [number, Entry]> {
    const start = this.offsetOf(group)
    const length = Math.min(most, this.messages.end - start)
    if (length <= 0 || this.#blockedFor(group) > 0) return []
    const found = Array.from(
      { length },
      (_, index) => [start + index, this.messages.at(start + index) as Entry] as const,
    )
    const until = this.#broker.world.background.now() + invisibleTime
    const block = { popTime, end: start + length, visibleAt: new Map(found.map(([offset]) => [offset, until])) }
    this.blocks.set(group, block)
    this.#commit(group, start)
    this.#watch(group, block)
    return found
  }

  acknowledge(group: string, offset: number, popTime: number): void {
    const block = this.blocks.get(group)
    if (offset < this.offsetOf(group) || (block !== undefined && block.popTime !== popTime)) return
    block?.visibleAt.delete(offset)
    this.#commit(group, block === undefined ? offset + 1 : Math.min(block.end, ...block.visibleAt.keys()))
    if (block === undefined) this.#onFree(group)
    else this.#watch(group, block)
  }

  /** For one message, or with no offset for the whole batch. */
  hide(group: string, offset: number | undefined, popTime: number, millis: number): void {
    const block = this.blocks.get(group)
    if (block?.popTime !== popTime) return
    for (const each of block.visibleAt.keys()) {
      if (each === (offset ?? each)) block.visibleAt.set(each, this.#broker.world.background.now() + millis)
    }
    this.#watch(group, block)
  }
}
