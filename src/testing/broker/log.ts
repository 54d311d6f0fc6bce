import { Fifo } from "../../runtime/fifo.ts"

/** A list that grows at its end and shrinks at its start, whose items keep their positions. */
export class Log<A> {
  readonly #items = new Fifo<A>()
  #start = 0

  /** The position of the first item. */
  get start(): number {
    return this.#start
  }

  /** The position that the next item gets. */
  get end(): number {
    return this.#start + this.#items.size
  }

  at(position: number): A | undefined {
    return this.#items.at(position - this.#start)
  }

  push(item: A): void {
    this.#items.push(item)
  }

  pop(): A | undefined {
    return this.#items.pop()
  }

  shift(): A | undefined {
    if (this.#items.size > 0) this.#start++
    return this.#items.shift()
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
    return [...this.#items]
  }
}
