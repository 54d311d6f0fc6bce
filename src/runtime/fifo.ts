/** A queue whose `shift` stays cheap however long it is, which an array's does not. */
export class Fifo<A> implements Iterable<A> {
  #items: Array<A | undefined> = []
  #head = 0
  #end = 0

  get size(): number {
    return this.#end - this.#head
  }

  /** The item that many places from the front. */
  at(index: number): A | undefined {
    return this.#items[this.#head + index]
  }

  push(item: A): void {
    this.#items[this.#end++] = item
  }

  /** Takes from the back. */
  pop(): A | undefined {
    if (this.size === 0) return undefined
    const item = this.#items[--this.#end]
    this.#items[this.#end] = undefined
    return item
  }

  shift(): A | undefined {
    if (this.size === 0) return undefined
    const item = this.#items[this.#head]
    this.#items[this.#head++] = undefined
    if (this.#head >= 1024 && this.#head * 2 >= this.#end) {
      this.#items = this.#items.slice(this.#head, this.#end)
      this.#end -= this.#head
      this.#head = 0
    } else if (this.size === 0) {
      // Reuse the array from index 0. Otherwise even a short queue grows to 1,024 slots.
      this.#head = this.#end = 0
    }
    return item
  }

  *[Symbol.iterator](): Iterator<A> {
    for (const item of this.#items.slice(this.#head, this.#end)) if (item !== undefined) yield item
  }
}
