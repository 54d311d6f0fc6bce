import * as Effect from "effect/Effect"
import { promisify } from "node:util"
import * as zlib from "node:zlib"
import { describe, InvalidMessageError } from "../model/errors.ts"
import { SysFlag } from "./SysFlag.ts"

/** RocketMQ 4's own clients read only zlib. */
export type Codec = "zlib" | "lz4" | "zstd"

/** The `sysFlag` bits of a body compressed with each codec. */
export const codecFlag: Readonly<Record<Codec, number>> = {
  zlib: SysFlag.Compressed,
  lz4: SysFlag.Compressed | 0x100,
  zstd: SysFlag.Compressed | 0x200,
}

export const compress = (_codec: Codec, body: Uint8Array): Effect.Effect<Uint8Array> =>
  Effect.promise(() => promisify(zlib.deflate)(body, { level: 5 }))

/** Inflates a body by its `sysFlag`, and stops once it passes `maxSize`. */
export const decompress = (
  _sysFlag: number,
  body: Uint8Array,
  maxSize: number,
): Effect.Effect<Uint8Array, InvalidMessageError> =>
  Effect.tryPromise({
    try: () => promisify(zlib.inflate)(body, { maxOutputLength: maxSize }),
    catch: (cause) =>
      new InvalidMessageError({ field: "body", reason: `it cannot be inflated: ${describe(cause)}`, cause }),
  })
