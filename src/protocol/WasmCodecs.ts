// LZ4 and zstd, from their reference C code built as WebAssembly. Each module loads at its first use. They run on the
// calling thread, so a large body goes through in slices, with a turn of the event loop between them.
import type { UnknownError } from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"

type WasmCodec = "lz4" | "zstd"

/** One body on its way through a codec. */
interface Coder {
  write(slice: Uint8Array): Uint8Array
  finish(): Uint8Array
  destroy(): void
}

const sliceSize = 64 * 1024

/** Loads a module once, and gives it without waiting from then on. A failure is ours and not a message's: a defect. */
const lazy = <Module extends { readonly preload: () => Promise<void> }>(
  load: () => Promise<Module>,
): Effect.Effect<Module> => {
  let loaded: Module | undefined
  const first = Effect.promise(async () => {
    const module = await load()
    await module.preload()
    return (loaded = module)
  })
  return Effect.suspend(() => (loaded === undefined ? first : Effect.succeed(loaded)))
}

const lz4Blocks = lazy(() => import("compress-utils/lz4_raw/compress"))
const zstdEncoder = lazy(() => import("compress-utils/zstd/compress"))
const decoders = {
  lz4: lazy(() => import("compress-utils/lz4/decompress")),
  zstd: lazy(() => import("compress-utils/zstd/decompress")),
}

// An open coder holds megabytes of a heap that the whole process shares and that never shrinks. They share one thread
// too, so taking turns costs nothing.
const oneOpenCoder = Semaphore.makeUnsafe(1)

const pump = (open: () => Coder, input: Uint8Array): Effect.Effect<Uint8Array, UnknownError> => {
  const feed = Effect.fnUntraced(function* (coder: Coder) {
    const parts: Array<Uint8Array> = []
    for (let at = 0; at < input.length; at += sliceSize) {
      if (at > 0) yield* Effect.yieldNow
      parts.push(yield* Effect.try(() => coder.write(input.subarray(at, at + sliceSize))))
    }
    parts.push(yield* Effect.try(() => coder.finish()))
    return Buffer.concat(parts)
  })
  return oneOpenCoder.withPermit(
    Effect.acquireUseRelease(Effect.sync(open), feed, (coder) => Effect.sync(() => coder.destroy())),
  )
}

// Magic number; version 1 with independent blocks; blocks of at most 64 KiB; the checksum of those two bytes.
const lz4Header = Uint8Array.of(0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82)
const lz4StoredAsIs = 0x8000_0000

/** An LZ4 frame with a block for each slice. The library's own frames link their blocks, which Java refuses to read. */
const lz4Frame = (compressBlock: (slice: Uint8Array) => Uint8Array): Coder => {
  let header = lz4Header
  const block = (sizeField: number, bytes: Uint8Array): Uint8Array => {
    const out = Buffer.concat([header, new Uint8Array(4), bytes])
    out.writeUInt32LE(sizeField, header.length)
    header = new Uint8Array(0)
    return out
  }
  return {
    write: (slice) => {
      const packed = compressBlock(slice)
      return packed.length < slice.length ? block(packed.length, packed) : block(lz4StoredAsIs + slice.length, slice)
    },
    finish: () => block(0, new Uint8Array(0)),
    destroy: () => {},
  }
}

/** The levels are on the library's scale of 1 to 10: LZ4's fast mode, and about zstd's default. */
export const wasmCompress = (codec: WasmCodec, body: Uint8Array): Effect.Effect<Uint8Array> =>
  Effect.orDie(
    codec === "lz4"
      ? Effect.flatMap(lz4Blocks, (lz4) => pump(() => lz4Frame((slice) => lz4.compressSync(slice, { level: 1 })), body))
      : Effect.flatMap(zstdEncoder, (zstd) => pump(() => zstd.createCompressStreamSync({ level: 2 }), body)),
  )

/** Fails with the library's error as its cause, at the latest when the output passes `maxSize`. */
export const wasmDecompress = (
  codec: WasmCodec,
  body: Uint8Array,
  maxSize: number,
): Effect.Effect<Uint8Array, UnknownError> =>
  Effect.flatMap(decoders[codec], (decoder) =>
    pump(() => decoder.createDecompressStreamSync({ maxOutput: maxSize }), body),
  )
