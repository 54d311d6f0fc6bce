/**
 * Before Node 24, V8 starts a full collection whenever about 8 MB of buffers have come since the last. It counts the dead
 * ones too, until a minor collection finds them, and only garbage on its own heap brings one of those. So a process
 * that reads fast and makes little garbage runs one full collection after another, at twice the processor time.
 */
const isNeeded = parseInt(process.versions.node) < 24
// The longest array that V8 still puts with its other young objects.
const [length, bytesEach] = [16_000, 8]
// On Node 20, this stops the full collections. Twice as much is no faster, and four times is slower.
const garbagePerByte = 2
const bin: { last?: unknown } = {}

/** Brings the next minor collection nearer, for a new buffer of this size. */
export const hastenMinorCollection = (bufferSize: number): void => {
  if (!isNeeded) return
  for (let left = Math.round((bufferSize * garbagePerByte) / length / bytesEach); left > 0; left--) {
    // oxlint-disable-next-line unicorn/no-new-array -- `Array.from` would fill it one item at a time.
    bin.last = new Array(length)
  }
}
