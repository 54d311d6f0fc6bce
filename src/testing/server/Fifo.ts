/** A list that grows at its end and shrinks at its start, whose items keep their positions. */
export class Fifo<A> {
  #items: Array<A | undefined> = []
  #base = 0
  #start = 0

  /** The position of the first item. */
  get start(): number {
    return this.#start
  }

  /** The position that the next item gets. */
  get end(): number {
    return this.#base + this.#items.length
  }

  at(position: number): A | undefined {
    return this.#items[position - this.#base]
  }

  push(item: A): void {
    this.#items.push(item)
  }

  shift(): A | undefined {
    if (this.#start === this.end) return undefined
    const item = this.at(this.#start)
    this.#items[this.#start++ - this.#base] = undefined
    if ((this.#start - this.#base) * 2 > this.#items.length) {
      this.#items = this.#items.slice(this.#start - this.#base)
      this.#base = this.#start
    }
    return item
  }

  /** The position of the first item that passes, given that all later ones do too; `end` if none does. */
  search(passes: (item: A) => boolean): number {
    let low = this.#start
    for (let high = this.end; low < high;) {
      const middle = Math.floor((low + high) / 2)
      if (passes(this.at(middle) as A)) high = middle
      else low = middle + 1
    }
    return low
  }

  toArray(): Array<A> {
    return this.#items.slice(this.#start - this.#base) as Array<A>
  }
}
