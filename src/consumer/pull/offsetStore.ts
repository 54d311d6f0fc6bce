import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import type * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import { createHash } from "node:crypto"
import { once } from "node:events"
import { constants, mkdir, open, readFile, realpath, rename, writeFile } from "node:fs/promises"
import { createServer } from "node:net"
import { basename, dirname, join } from "node:path"
import type { OffsetError, Offsets } from "../../cluster/offsets.ts"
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

/** Held by the kernel until the process ends, so that a crash leaves nothing behind. */
const lock = async (file: string): Promise<() => Promise<unknown>> => {
  if (process.platform === "darwin") {
    const exclusiveLock = 0x20
    const handle = await open(`${file}.lock`, constants.O_CREAT | constants.O_NONBLOCK | exclusiveLock)
    return () => handle.close()
  }
  const name = `effect-rocketmq-${createHash("sha256").update(file).digest("hex")}`
  const path = process.platform === "win32" ? `\\\\.\\pipe\\${name}` : `\0${name}`
  const server = createServer((socket) => socket.destroy()).unref()
  await once(server.listen({ path, exclusive: true }), "listening")
  return () => once(server.close(), "close")
}

const hasCode = (error: unknown, ...codes: ReadonlyArray<string>): boolean =>
  Predicate.hasProperty(error, "code") && codes.includes(String(error.code))

const orIfMissing = <A, B>(read: Promise<A>, missing: () => B | Promise<B>): Promise<A | B> =>
  read.catch((error: unknown) => (hasCode(error, "ENOENT") ? missing() : Promise.reject(error)))

/** A file that one member has at a time. It is replaced whole, so that a crash leaves the old one or the new one. */
export const inFile = Effect.fnUntraced(function* (
  path: string,
  group: string,
): Effect.fn.Return<OffsetStore, InvalidConfigError, Scope.Scope> {
  const fault = (reason: string, cause?: unknown): InvalidConfigError =>
    new InvalidConfigError({ field: "offsets.file", reason: `${path} ${reason}`, cause })
  // The parser's own words could quote a file that was named by mistake.
  const damaged = (): InvalidConfigError =>
    fault(`is not an offset file. Repair it, or delete it to start again at "from"`)
  const inUse = "is in use by another member. Give each member a file of its own"

  const file = yield* Effect.tryPromise({
    try: async () => {
      await mkdir(dirname(path), { recursive: true })
      return orIfMissing(realpath(path), async () => join(await realpath(dirname(path)), basename(path)))
    },
    catch: (cause) => fault(`cannot be written: ${describe(cause)}`, cause),
  })
  yield* Effect.acquireRelease(
    Effect.tryPromise({
      try: () => lock(file),
      catch: (cause) =>
        fault(hasCode(cause, "EADDRINUSE", "EAGAIN") ? inUse : `cannot be locked: ${describe(cause)}`, cause),
    }),
    Effect.promise,
  )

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

  const read = (): Promise<string | undefined> => orIfMissing(readFile(file, "utf8"), () => undefined)
  let onDisk = yield* Effect.tryPromise({
    try: read,
    catch: (cause) => fault(`cannot be read: ${describe(cause)}`, cause),
  })
  const table = onDisk === undefined ? new Map<string, number>() : yield* parse(onDisk)

  const turn = Semaphore.makeUnsafe(1)
  let changes = 0
  let written = -1
  const write = Effect.tryPromise({
    try: async () => {
      // Saves that waited for one write share the next.
      if (written === changes) return
      const writing = changes
      const text = `${JSON.stringify({ version, group, offsets: Object.fromEntries(table) }, undefined, 2)}\n`
      // The lock does not reach a member in another container that shares the folder.
      if (((await read()) ?? onDisk) !== onDisk) throw new Error(`it ${inUse}`)
      await mkdir(dirname(file), { recursive: true })
      await writeFile(`${file}.tmp`, text, { flush: true })
      await rename(`${file}.tmp`, file)
      onDisk = text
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
