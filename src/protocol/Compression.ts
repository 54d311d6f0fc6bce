import type { UnknownError } from "effect/Cause"
import * as Effect from "effect/Effect"
import { promisify } from "node:util"
import * as zlib from "node:zlib"
import { describe, InvalidMessageError } from "../model/errors.ts"
import { SysFlag } from "./SysFlag.ts"
import { wasmCompress, wasmDecompress } from "./WasmCodecs.ts"
import { isOneZstdFrame } from "./zstdFrame.ts"

/** RocketMQ 4's own clients read only zlib. */
export type Compression = "zlib" | "lz4" | "zstd"

/** The `sysFlag` bits of a body compressed with each codec. */
export const codecFlag: Readonly<Record<Compression, number>> = {
  zlib: SysFlag.Compressed,
  lz4: SysFlag.Compressed | 0x100,
  zstd: SysFlag.Compressed | 0x200,
}

// RocketMQ 4 names no codec, and 5 calls zlib 3.
const codecByNumber: ReadonlyArray<Compression> = ["zlib", "lz4", "zstd", "zlib"]

type Options = Pick<zlib.ZlibOptions, "chunkSize" | "level" | "maxOutputLength">

/** One direction of one of Node's codecs. */
interface Native {
  readonly inline: (body: Uint8Array, options: Options) => Buffer
  readonly pooled: (body: Uint8Array, options: Options) => Promise<Buffer>
}

const deflate: Native = { inline: zlib.deflateSync, pooled: promisify(zlib.deflate) }
// It reads gzip too, which a proxy stores under zlib's number as a gRPC sender gives it.
const inflate: Native = { inline: zlib.unzipSync, pooled: promisify(zlib.unzip) }
// Node has zstd from 22.15.
const hasZstd = "zstdCompress" in zlib
const zstd: Native | undefined = hasZstd
  ? { inline: zlib.zstdCompressSync, pooled: promisify(zlib.zstdCompress) }
  : undefined
const unzstd: Native | undefined = hasZstd
  ? { inline: zlib.zstdDecompressSync, pooled: promisify(zlib.zstdDecompress) }
  : undefined

// Java's is 5. This is faster, and JSON grows by at most 7%. At 3 it can grow by a quarter.
const level = 4

// Up to these sizes zlib takes well under a millisecond, and a trip to the thread pool would add most of the cost.
const inlineDeflateSize = 16 * 1024
const inlineInflateSize = 128 * 1024

/** Each chunk of output waits for a turn of the event loop, so a chunk should hold all that is expected. */
const inPool = async (codec: Native, body: Uint8Array, expected: number, options: Options): Promise<Uint8Array> => {
  const chunkSize = Math.min(Math.max(Math.ceil(expected), 16 * 1024), 4 * 1024 * 1024)
  const output = await codec.pooled(body, { ...options, chunkSize })
  // A view would keep the whole chunk alive.
  return output.length < output.buffer.byteLength / 2 ? Buffer.from(output) : output
}

/** Compresses a body as the Java client reads it. A large one does not hold up the event loop. */
export const compress = (codec: Compression, body: Uint8Array): Effect.Effect<Uint8Array> => {
  const native = codec === "zlib" ? deflate : codec === "zstd" ? zstd : undefined
  if (native === undefined) return wasmCompress(codec === "lz4" ? "lz4" : "zstd", body)
  const options = codec === "zlib" ? { level } : {}
  return body.length <= inlineDeflateSize
    ? Effect.sync(() => native.inline(body, options))
    : Effect.promise(() => inPool(native, body, body.length / 2, options))
}

/** Node's code, and the WebAssembly codecs' status, for output past the cap. */
const passedCap = ({ cause }: UnknownError): boolean =>
  cause instanceof Error && "code" in cause && (cause.code === "ERR_BUFFER_TOO_LARGE" || cause.code === 9)

const nativeDecompress = (
  codec: Native,
  body: Uint8Array,
  maxSize: number,
): Effect.Effect<Uint8Array, UnknownError> => {
  const expected = Math.min(Math.max(body.length * 8, 4 * inlineInflateSize), maxSize + 1)
  const pooled = Effect.tryPromise(() => inPool(codec, body, expected, { maxOutputLength: maxSize }))
  if (body.length > inlineInflateSize / 4) return pooled
  const inline = Effect.try(() => codec.inline(body, { maxOutputLength: Math.min(maxSize, inlineInflateSize) }))
  return Effect.catchIf(inline, passedCap, () => pooled)
}

const inflateAs = (codec: Compression, body: Uint8Array, maxSize: number): Effect.Effect<Uint8Array, UnknownError> => {
  if (codec === "zlib") return nativeDecompress(inflate, body, maxSize)
  // Node's zstd takes a frame that is cut short for an empty body, and ignores whatever follows the first frame.
  return codec === "zstd" && unzstd !== undefined && isOneZstdFrame(body)
    ? nativeDecompress(unzstd, body, maxSize)
    : wasmDecompress(codec, body, maxSize)
}

/** Inflates a body by its `sysFlag`, and stops once it passes `maxSize`. */
export const decompress = (
  sysFlag: number,
  body: Uint8Array,
  maxSize: number,
): Effect.Effect<Uint8Array, InvalidMessageError> => {
  const number = (sysFlag & SysFlag.CodecMask) >> 8
  const codec = codecByNumber[number]
  if (codec === undefined) {
    const reason = `it is compressed with codec ${number}, and only zlib, LZ4 and zstd can be read`
    return Effect.fail(new InvalidMessageError({ field: "body", reason }))
  }
  return Effect.mapError(inflateAs(codec, body, maxSize), (error) => {
    const reason = passedCap(error)
      ? `it inflates to more than the limit of ${maxSize} bytes`
      : `it cannot be inflated as ${codec}: ${describe(error.cause)}`
    return new InvalidMessageError({ field: "body", reason, cause: error.cause })
  })
}
