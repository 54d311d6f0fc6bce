import type { UnknownError } from "effect/Cause"
import * as Effect from "effect/Effect"
import { promisify } from "node:util"
import * as zlib from "node:zlib"
import { describe, InvalidMessageError } from "../model/errors.ts"
import { SysFlag } from "./SysFlag.ts"
import { wasmCompress, wasmDecompress } from "./WasmCodecs.ts"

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

const deflate = promisify(zlib.deflate)
const inflate = promisify(zlib.inflate)
const level = 5

// Up to these sizes zlib takes well under a millisecond, and a trip to the thread pool would add most of the cost.
const inlineDeflateSize = 16 * 1024
const inlineInflateSize = 128 * 1024

/** Compresses a body as the Java client reads it. A large one does not hold up the event loop. */
export const compress = (codec: Compression, body: Uint8Array): Effect.Effect<Uint8Array> => {
  if (codec !== "zlib") return wasmCompress(codec, body)
  return body.length <= inlineDeflateSize
    ? Effect.sync(() => zlib.deflateSync(body, { level }))
    : Effect.promise(() => deflate(body, { level }))
}

/** Node's code, and the WebAssembly codecs' status, for output past the cap. */
const passedCap = ({ cause }: UnknownError): boolean =>
  cause instanceof Error && "code" in cause && (cause.code === "ERR_BUFFER_TOO_LARGE" || cause.code === 9)

const zlibDecompress = (body: Uint8Array, maxSize: number): Effect.Effect<Uint8Array, UnknownError> => {
  const pooled = Effect.tryPromise(() => inflate(body, { maxOutputLength: maxSize }))
  if (body.length > inlineInflateSize / 4) return pooled
  const inline = Effect.try(() => zlib.inflateSync(body, { maxOutputLength: Math.min(maxSize, inlineInflateSize) }))
  return Effect.catchIf(inline, passedCap, () => pooled)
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
  const inflated = codec === "zlib" ? zlibDecompress(body, maxSize) : wasmDecompress(codec, body, maxSize)
  return Effect.mapError(inflated, (error) => {
    const reason = passedCap(error)
      ? `it inflates to more than the limit of ${maxSize} bytes`
      : `it cannot be inflated as ${codec}: ${describe(error.cause)}`
    return new InvalidMessageError({ field: "body", reason, cause: error.cause })
  })
}
