import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import * as Semaphore from "effect/Semaphore"
import { mkdir, readFile, rename, writeFile } from "node:fs/promises"
import { dirname } from "node:path"
import type { OffsetError, Offsets } from "../../cluster/Offsets.ts"
import { describe, InvalidConfigError } from "../../model/errors.ts"
import { type MessageQueue, queueKey } from "../../model/Message.ts"

export type SaveError = OffsetError | InvalidConfigError

/** Where a consumer keeps its place in each queue. */
export interface OffsetStore {
  readonly load: (queue: MessageQueue) => Effect.Effect<number | undefined, OffsetError>
  /** Slower than `load`, and surer of which queues have none. */
  readonly loadAll: (
    queues: ReadonlyArray<MessageQueue>,
  ) => Effect.Effect<ReadonlyArray<number | undefined>, OffsetError>
  readonly save: (queue: MessageQueue, offset: number) => Effect.Effect<void, SaveError>
}

export const onBroker = (offsets: Offsets, group: string): OffsetStore => ({
  load: (queue) => offsets.committed(group, queue),
  loadAll: (queues) => offsets.committedExactly(group, queues),
  save: (queue, offset) => offsets.commit(group, queue, offset),
})

export const inMemory = (table: Map<string, number> = new Map()): OffsetStore => ({
  load: (queue) => Effect.sync(() => table.get(queueKey(queue))),
  loadAll: (queues) => Effect.sync(() => queues.map((queue) => table.get(queueKey(queue)))),
  save: (queue, offset) => Effect.sync(() => void table.set(queueKey(queue), offset)),
})

const version = 1
const Versioned = Schema.Struct({ version: Schema.Int })
const Contents = Schema.Struct({
  group: Schema.String,
  offsets: Schema.Record(Schema.String, Schema.Int.check(Schema.isGreaterThanOrEqualTo(0))),
})

/** A file that is replaced whole, so that a crash leaves the old one or the new one. */
export const inFile = Effect.fnUntraced(function* (
  path: string,
  group: string,
): Effect.fn.Return<OffsetStore, InvalidConfigError> {
  const fault = (reason: string, cause?: unknown): InvalidConfigError =>
    new InvalidConfigError({ field: "offsets.file", reason: `${path} ${reason}`, cause })
  const damaged = (cause: unknown): InvalidConfigError =>
    fault(`is not an offset file (${describe(cause)}). Repair it, or delete it to start again at "from"`, cause)

  const parse = Effect.fnUntraced(function* (text: string) {
    const json = yield* Effect.try({ try: (): unknown => JSON.parse(text.trim()), catch: damaged })
    const head = yield* Effect.mapError(Schema.decodeUnknownEffect(Versioned)(json), damaged)
    if (head.version !== version) {
      return yield* fault(`has format version ${head.version}, and this release reads only version ${version}`)
    }
    const contents = yield* Effect.mapError(Schema.decodeUnknownEffect(Contents)(json), damaged)
    if (contents.group !== group) return yield* fault(`belongs to group ${contents.group}; give each group its own`)
    return new Map(Object.entries(contents.offsets))
  })

  const table = yield* Effect.matchEffect(
    Effect.tryPromise(() => readFile(path, "utf8")),
    {
      onSuccess: parse,
      onFailure: ({ cause }) =>
        Predicate.hasProperty(cause, "code") && cause.code === "ENOENT"
          ? Effect.succeed(new Map<string, number>())
          : Effect.fail(fault(`cannot be read: ${describe(cause)}`, cause)),
    },
  )

  const turn = Semaphore.makeUnsafe(1)
  let changes = 0
  let written = -1
  const write = Effect.tryPromise({
    try: async () => {
      // Saves that waited for one write share the next.
      if (written === changes) return
      const writing = changes
      const text = JSON.stringify({ version, group, offsets: Object.fromEntries(table) }, undefined, 2)
      await mkdir(dirname(path), { recursive: true })
      await writeFile(`${path}.tmp`, `${text}\n`, { flush: true })
      await rename(`${path}.tmp`, path)
      written = writing
    },
    catch: (cause) => fault(`cannot be written: ${describe(cause)}`, cause),
  }).pipe(Effect.uninterruptible, turn.withPermits(1))

  yield* write
  return {
    ...inMemory(table),
    save: (queue, offset) =>
      Effect.suspend(() => {
        if (table.get(queueKey(queue)) !== offset) changes++
        table.set(queueKey(queue), offset)
        return write
      }),
  }
})
