import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import type * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import { mkdir, readFile, realpath, rename, writeFile } from "node:fs/promises"
import { basename, dirname, join } from "node:path"
import { describe, InvalidConfigError } from "../../model/errors.ts"
import { queueKey } from "../../model/Message.ts"
import { lockFile } from "../../runtime/fileLock.ts"
import { inMemory, type Store } from "./offsetStore.ts"

const version = 1
const Versioned = Schema.Struct({ version: Schema.Int })
const Contents = Schema.Struct({
  group: Schema.String,
  offsets: Schema.Record(Schema.String, Schema.Int.check(Schema.isGreaterThanOrEqualTo(0))),
})

const hasCode = (error: unknown, ...codes: ReadonlyArray<string>): boolean =>
  Predicate.hasProperty(error, "code") && codes.includes(String(error.code))

const orIfMissing = <A, B>(read: Promise<A>, missing: () => B | Promise<B>): Promise<A | B> =>
  read.catch((error: unknown) => (hasCode(error, "ENOENT") ? missing() : Promise.reject(error)))

/** A file that one member has at a time. It is replaced whole, so that a crash leaves the old one or the new one. */
export const inFile = Effect.fnUntraced(function* (
  path: string,
  group: string,
): Effect.fn.Return<Store, InvalidConfigError, Scope.Scope> {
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
      try: () => lockFile(file),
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
