import type { Alarm, Background } from "../../runtime/background.ts"

/** Stops a task from running. It does nothing once the task has run. */
export type Cancel = () => void

interface Timer {
  readonly due: number
  readonly sequence: number
  readonly task: () => void
  /** Its place in the heap, or -1. */
  index: number
}

const isBefore = (a: Timer, b: Timer): boolean => (a.due - b.due || a.sequence - b.sequence) < 0

/** Every deadline of a cluster in one heap, behind one sleep. Tasks that are due together run in the order given. */
export class Timers {
  readonly #heap: Array<Timer> = []
  readonly #now: () => number
  readonly #alarm: Alarm
  #sequence = 0

  constructor(background: Background) {
    this.#now = background.now
    this.#alarm = background.alarm(() => this.#ring())
  }

  after(millis: number, task: () => void): Cancel {
    const timer: Timer = { due: this.#now() + millis, sequence: this.#sequence++, task, index: -1 }
    this.#place(timer, this.#heap.length)
    this.#alarm.setFor(timer.due)
    return () => this.#remove(timer)
  }

  #ring(): void {
    const now = this.#now()
    for (let first = this.#heap[0]; first !== undefined; first = this.#heap[0]) {
      if (first.due > now) return this.#alarm.setFor(first.due)
      this.#remove(first)
      first.task()
    }
  }

  #remove(timer: Timer): void {
    if (timer.index === -1) return
    const last = this.#heap.pop()
    if (last !== undefined && last !== timer) this.#place(last, timer.index)
    timer.index = -1
  }

  /** Fills the hole at `index` with `timer`, moving it up or down to where it belongs. */
  #place(timer: Timer, index: number): void {
    const heap = this.#heap
    for (;;) {
      const parent = heap[(index - 1) >> 1]
      const left = heap[index * 2 + 1]
      const right = heap[index * 2 + 2]
      const child = left && right && isBefore(right, left) ? right : left
      const other = parent && isBefore(timer, parent) ? parent : child && isBefore(child, timer) ? child : undefined
      if (other === undefined) break
      heap[index] = other
      ;[index, other.index] = [other.index, index]
    }
    heap[index] = timer
    timer.index = index
  }
}
