/** Which of the messages that wait may start: any, or the first of each sequence. */
import { arrayOf } from "../../runtime/arrayOf.ts"
import { Fifo } from "../../runtime/fifo.ts"
import type { Deliveries, Delivery, Holder, JobQueue } from "./delivery.ts"

/** A JobQueue as its holder sees it. */
export interface Waiting<D extends Delivery> extends JobQueue {
  /** How many wait behind another of their key, and so do not count against the prefetch. */
  readonly parked: number
  add(delivery: D): void
  /** One that was taken is due again. */
  again(delivery: D): void
  /** One that was taken needs no further run. */
  finished(delivery: D): void
}

const takeFrom = (next: () => Delivery | undefined, most: number, holder: Holder): Deliveries | undefined => {
  const first = next()
  if (first === undefined) return undefined
  const deliveries = arrayOf<[Delivery, ...Array<Delivery>]>(first)
  for (let more; deliveries.length < most && (more = next());) deliveries.push(more)
  holder.started(deliveries)
  return deliveries
}

export class Unordered<D extends Delivery> implements Waiting<D> {
  readonly holder: Holder
  readonly topic: string
  readonly parked = 0
  readonly #again = new Fifo<D>()
  readonly #fresh = new Fifo<D>()

  constructor(holder: Holder, topic: string) {
    this.holder = holder
    this.topic = topic
  }

  get size(): number {
    return this.#again.size + this.#fresh.size
  }

  get first(): D | undefined {
    return this.#again.at(0) ?? this.#fresh.at(0)
  }

  add(delivery: D): void {
    this.#fresh.push(delivery)
  }

  again(delivery: D): void {
    this.#again.push(delivery)
  }

  finished(): void {}

  readonly shift = (): D | undefined => this.#again.shift() ?? this.#fresh.shift()

  take(most: number): Deliveries | undefined {
    return this.holder.mayRun() ? takeFrom(this.shift, most, this.holder) : undefined
  }
}

/** Messages with equal keys make one sequence. */
export interface Keyed extends Delivery {
  readonly key: string | undefined | null
  /** Rises along a sequence. */
  readonly position: number
}

interface Sequence<D> {
  /** Those that were taken before, the earliest last. They come before the fresh ones. */
  readonly again: Array<D>
  readonly fresh: Fifo<D>
  /** How many were taken, and are neither finished nor due again. */
  out: number
}

const lengthOf = ({ again, fresh }: Sequence<unknown>): number => again.length + fresh.size
const headOf = <D>({ again, fresh }: Sequence<D>): D | undefined => again.at(-1) ?? fresh.at(0)

/** Each sequence has one call of a handler at a time, in order. */
export class Sequences<D extends Keyed> implements Waiting<D> {
  readonly holder: Holder
  readonly topic: string
  size: number = 0
  readonly #byKey = new Map<D["key"], Sequence<D>>()
  /** Those that can start. One that has begun goes first, since it holds back the offset to commit. */
  readonly #begun = new Fifo<Sequence<D>>()
  readonly #new = new Fifo<Sequence<D>>()
  #untaken = 0
  #lastPosition = Infinity

  constructor(holder: Holder, topic: string) {
    this.holder = holder
    this.topic = topic
  }

  get isEmpty(): boolean {
    return this.#byKey.size === 0
  }

  /** How many wait behind another of their sequence. */
  get behind(): number {
    return this.#untaken - this.#begun.size - this.#new.size
  }

  get parked(): number {
    return 0
  }

  get first(): D | undefined {
    const sequence = this.#begun.at(0) ?? this.#new.at(0)
    return sequence && headOf(sequence)
  }

  add(delivery: D): void {
    let sequence = this.#byKey.get(delivery.key)
    if (sequence === undefined) {
      this.#byKey.set(delivery.key, (sequence = { again: [], fresh: new Fifo(), out: 0 }))
      this.#new.push(sequence)
    }
    sequence.fresh.push(delivery)
    this.#untaken++
    if (sequence.out === 0) this.size++
  }

  again(delivery: D): void {
    this.#byKey.get(delivery.key)?.again.push(delivery)
    this.#untaken++
    this.#release(delivery)
  }

  finished(delivery: D): void {
    this.#release(delivery)
  }

  #release({ key }: D): void {
    const sequence = this.#byKey.get(key)
    if (sequence === undefined || --sequence.out > 0) return
    if (sequence.again.length > 1) sequence.again.sort((a, b) => b.position - a.position)
    if (lengthOf(sequence) === 0) this.#byKey.delete(key)
    else this.#list(sequence)
  }

  #list(sequence: Sequence<D>): void {
    if ((headOf(sequence)?.position ?? 0) > this.#lastPosition) return
    this.#begun.push(sequence)
    this.size += lengthOf(sequence)
  }

  #next(): Sequence<D> | undefined {
    const sequence = this.#begun.shift() ?? this.#new.shift()
    if (sequence !== undefined) this.size -= lengthOf(sequence)
    return sequence
  }

  /** From now on, nothing past this position starts. Nothing more may be added. */
  endAt(position: number): void {
    this.#lastPosition = position
    this.#listAgain()
  }

  /** Takes out the messages of a key that have not been taken. */
  remove(key: D["key"]): ReadonlyArray<D> {
    const sequence = this.#byKey.get(key)
    if (sequence === undefined) return []
    const removed = [...sequence.again.splice(0), ...sequence.fresh]
    while (sequence.fresh.shift());
    this.#untaken -= removed.length
    if (sequence.out > 0) return removed
    this.size -= removed.length
    this.#byKey.delete(key)
    this.#listAgain()
    return removed
  }

  #listAgain(): void {
    const listed = Array.from({ length: this.#begun.size + this.#new.size }, () => this.#next())
    for (const sequence of listed) if (sequence !== undefined && lengthOf(sequence) > 0) this.#list(sequence)
  }

  take(most: number): Deliveries | undefined {
    const sequence = this.holder.mayRun() ? this.#next() : undefined
    if (sequence === undefined) return undefined
    sequence.out = Math.min(most, lengthOf(sequence))
    this.#untaken -= sequence.out
    return takeFrom(() => sequence.again.pop() ?? sequence.fresh.shift(), most, this.holder)
  }
}
