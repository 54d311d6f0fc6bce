import { Perm } from "../../protocol/requests/nameServer.ts"
import { Server } from "./server.ts"

/** A topic's settings on one broker. */
export interface TopicConfig {
  readonly readQueueNums: number
  readonly writeQueueNums: number
  readonly perm: number
  readonly topicSysFlag: number
  readonly topicFilterType: string
  readonly order: boolean
  readonly attributes: Readonly<Record<string, string>>
}

/** A broker, as a NameServer sees it. */
export interface Registrant extends Server {
  /** Shared by a master and its slave. */
  readonly brokerName: string
  /** 0 for a master. */
  readonly brokerId: number
  readonly permission: number
}

const expiryMillis = 120_000

/** Knows only what brokers have told it since it started. */
export class NameServer extends Server {
  /** By topic, then by broker name. */
  readonly topics = new Map<string, Map<string, TopicConfig>>()
  readonly #heardAt = new Map<Registrant, number>()

  /** The brokers that are registered, once those that were silent for too long at the last scan are dropped. */
  brokers(): ReadonlyArray<Registrant> {
    const period = this.world.settings.is5 ? 5000 : 10_000
    const scannedAt = Math.floor(this.world.routine.now() / period) * period
    for (const [broker, heardAt] of this.#heardAt) if (heardAt + expiryMillis < scannedAt) this.unregister(broker)
    return [...this.#heardAt.keys()]
  }

  /** Adds and updates topics, and removes none. */
  register(broker: Registrant, topics: Iterable<readonly [string, TopicConfig]>): void {
    if (!this.isActive) return
    this.#heardAt.set(broker, this.world.routine.now())
    if (broker.brokerId !== 0) return
    for (const [topic, own] of topics) {
      const config = { ...own, perm: own.perm & (broker.permission | Perm.Inherit) }
      this.topics.set(topic, (this.topics.get(topic) ?? new Map<string, TopicConfig>()).set(broker.brokerName, config))
    }
  }

  /** Queues stay for as long as any address of their broker name does. */
  unregister(broker: Registrant): void {
    this.#heardAt.delete(broker)
    if ([...this.#heardAt.keys()].some((other) => other.brokerName === broker.brokerName)) return
    for (const [topic, holders] of this.topics) {
      if (holders.delete(broker.brokerName) && holders.size === 0) this.topics.delete(topic)
    }
  }

  override stop(): void {
    super.stop()
    this.topics.clear()
    this.#heardAt.clear()
  }
}
