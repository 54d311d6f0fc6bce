import type { Cancel } from "../server/timers.ts"
import type { Broker } from "./broker.ts"
import { withProperties } from "./delivery.ts"
import type { Group } from "./group.ts"
import type { Entry, Queue } from "./store.ts"

/** Names the hiding of one message, as an acknowledgement must. */
export interface Hiding {
  readonly start: number
  readonly popTime: number
  readonly offset: number
}

const keyOf = ({ offset, popTime, start }: Hiding): string => `${start} ${popTime} ${offset}`

/**
 * One group's popping of one queue. A real broker commits a message as it hands it out. This one commits it once it is
 * no longer hidden, so that a test can wait for `caughtUp`.
 */
export class PopQueue {
  readonly topic: string
  readonly queueId: number
  readonly #broker: Broker
  readonly #group: Group
  readonly #groupName: string
  readonly #retryTopic: string
  readonly #hidden = new Map<string, { readonly offset: number; readonly cancel: Cancel }>()
  #next = 0
  /** What it last committed. Any other offset is someone else's, and moves it. */
  #committed: number | undefined

  constructor(broker: Broker, groupName: string, topic: string, queueId: number, retryTopic: string) {
    this.topic = topic
    this.queueId = queueId
    this.#broker = broker
    this.#group = broker.group(groupName)
    this.#groupName = groupName
    this.#retryTopic = retryTopic
  }

  get messages(): Queue {
    return this.#broker.store.queue(this.topic, this.queueId)
  }

  /** The next message to hand out. */
  get next(): number {
    const { offsets, resets } = this.#group
    const { end, start } = this.messages
    const stored = offsets.get(this.topic, this.queueId)
    const reset = resets.get(this.topic, this.queueId)
    resets.delete(this.topic, this.queueId)
    if (reset !== undefined || stored !== this.#committed) this.#next = reset ?? stored ?? 0
    this.#committed = stored
    return Math.min(Math.max(this.#next, start), end)
  }

  /** Goes on from here. */
  commit(next: number = this.next): void {
    this.#next = next
    this.#committed = next
    for (const { offset } of this.#hidden.values()) this.#committed = Math.min(this.#committed, offset)
    this.#group.offsets.set(this.topic, this.queueId, this.#committed)
    this.#broker.world.stir()
  }

  /** Unless it is acknowledged in time, a copy goes to the retry topic, with `attempts` more to its name. */
  hide(entry: Entry, hiding: Hiding, millis: number, attempts: number): void {
    const key = keyOf(hiding)
    const cancel = this.#broker.after(millis, () => {
      const topic = this.#retryTopic
      this.#hidden.delete(key)
      this.#broker.ensureTopic(topic, 1)
      if (this.#group.offsets.get(topic, 0) === undefined) this.#group.offsets.set(topic, 0, 0)
      const marked = withProperties(entry, { ORIGIN_GROUP: this.#groupName })
      this.#broker.append({ ...entry, ...marked, topic, queueId: 0, reconsumeTimes: entry.reconsumeTimes + attempts })
      this.commit()
    })
    this.#hidden.set(key, { offset: hiding.offset, cancel })
  }

  /** Like a real broker, it says nothing of a receipt that is wrong or late. */
  acknowledge(hiding: Hiding): void {
    this.#hidden.get(keyOf(hiding))?.cancel()
    this.#hidden.delete(keyOf(hiding))
  }
}
