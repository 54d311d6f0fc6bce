/** One item's place in a Roster. */
export class Place<A> {
  /** Until it leaves, so that whatever still holds the place does not keep the item alive. */
  item: A | undefined
  previous: Place<A> | undefined
  next: Place<A> | undefined = undefined

  constructor(item: A, previous: Place<A> | undefined) {
    this.item = item
    this.previous = previous
  }
}

/**
 * Items in the order they came, any of which may leave. It stands in for a Set where thousands come and go a second: V8
 * rebuilds a lasting Set's table in its old generation, and each old table keeps its items alive until a full collection.
 */
export class Roster<A extends object> {
  size: number = 0
  #head: Place<A> | undefined
  #tail: Place<A> | undefined

  get first(): A | undefined {
    return this.#head?.item
  }

  add(item: A): Place<A> {
    const place = new Place(item, this.#tail)
    if (this.#tail === undefined) this.#head = place
    else this.#tail.next = place
    this.size++
    return (this.#tail = place)
  }

  /** Does nothing if it has left already. */
  remove(place: Place<A>): void {
    const { item, next, previous } = place
    if (item === undefined) return
    if (previous === undefined) this.#head = next
    else previous.next = next
    if (next === undefined) this.#tail = previous
    else next.previous = previous
    place.item = place.previous = place.next = undefined
    this.size--
  }

  shift(): A | undefined {
    const { first } = this
    if (this.#head !== undefined) this.remove(this.#head)
    return first
  }

  toArray(): Array<A> {
    const items: Array<A> = []
    for (let place = this.#head; place !== undefined; place = place.next) items.push(place.item as A)
    return items
  }
}
