import * as Result from "effect/Result"

/** Thrown by the codecs, which are plain functions for speed. Their callers turn it into a tagged error. */
export class Malformed extends Error {
  override readonly name = "Malformed"
}

/** Runs a codec on bytes from outside. Reading past the end throws a RangeError, so any throw counts. */
export const attempt = <A>(decode: () => A): Result.Result<A, unknown> => Result.try(decode)
