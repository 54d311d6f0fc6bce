/**
 * Thrown by the codecs, which are plain functions for speed. Reading past the end throws a RangeError instead, so their
 * callers turn any throw into a tagged error.
 */
export class Malformed extends Error {
  override readonly name = "Malformed"
}
