import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type { OffsetError, Offsets } from "../../cluster/offsets.ts"
import type { InvalidConfigError } from "../../model/errors.ts"
import { type MessageQueue, queueKey } from "../../model/Message.ts"

export type SaveError = OffsetError | InvalidConfigError

/** Where a consumer keeps its place in each queue. */
export class OffsetStore extends Context.Service<OffsetStore, Store>()("effect-rocketmq/consumer/OffsetStore") {}

export interface Store {
  readonly load: (queue: MessageQueue) => Effect.Effect<number | undefined, OffsetError>
  /** Slower than `load`, and surer of which queues have none. */
  readonly loadAll: (
    queues: ReadonlyArray<MessageQueue>,
  ) => Effect.Effect<ReadonlyArray<number | undefined>, OffsetError>
  readonly save: (queue: MessageQueue, offset: number) => Effect.Effect<void, SaveError>
}

export const onBroker = (offsets: Offsets, group: string): Store => ({
  load: (queue) => offsets.committed(group, queue),
  loadAll: (queues) => offsets.committedExactly(group, queues),
  save: (queue, offset) => offsets.commit(group, queue, offset),
})

export const inMemory = (table: Map<string, number> = new Map()): Store => ({
  load: (queue) => Effect.sync(() => table.get(queueKey(queue))),
  loadAll: (queues) => Effect.sync(() => queues.map((queue) => table.get(queueKey(queue)))),
  save: (queue, offset) => Effect.sync(() => void table.set(queueKey(queue), offset)),
})
