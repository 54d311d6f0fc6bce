/** A consumer group's settings, under RocketMQ's names. */
export interface GroupConfig {
  readonly consumeEnable: boolean
  readonly consumeBroadcastEnable: boolean
  readonly retryQueueNums: number
  readonly retryMaxTimes: number
  /** Only RocketMQ 5 keeps them. */
  readonly attributes?: Readonly<Record<string, string>>
}

/** A number for each of some queues: by topic, then by queue id. */
export class QueueNumbers {
  readonly byTopic = new Map<string, Map<number, number>>()

  get(topic: string, queueId: number): number | undefined {
    return this.byTopic.get(topic)?.get(queueId)
  }

  set(topic: string, queueId: number, value: number): void {
    this.byTopic.set(topic, (this.byTopic.get(topic) ?? new Map<number, number>()).set(queueId, value))
  }

  delete(topic: string, queueId: number): void {
    this.byTopic.get(topic)?.delete(queueId)
  }
}

/** What a broker keeps of a consumer group across restarts. */
export class Group {
  /** Undefined until the group is created, and after it is deleted: its offsets can exist without it. */
  config: GroupConfig | undefined
  readonly offsets = new QueueNumbers()
  /** Resets made in a 5.x broker, which the next pull of that queue learns of. */
  readonly resets = new QueueNumbers()
  /** The topics that its members last subscribed to. */
  topics: ReadonlyArray<string> = []
}

export const defaultGroupConfig: GroupConfig = {
  consumeEnable: true,
  consumeBroadcastEnable: true,
  retryQueueNums: 1,
  retryMaxTimes: 16,
}
