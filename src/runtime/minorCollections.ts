/**
 * Before Node 24, V8 starts a full collection whenever about 8 MB of buffers have come since the last. It counts the dead
 * ones too, until a minor collection finds them, and only garbage on its own heap brings one of those. So a process
 * that reads fast and makes little garbage runs one full collection after another, at twice the processor time.
 */
import { getHeapStatistics } from "node:v8"

const isNeeded = parseInt(process.versions.node) < 24
// The longest array that V8 still puts with its other young objects.
const [length, bytesEach] = [16_000, 8]
// On Node 20, this stops the full collections. Twice as much is no faster, and four times is slower.
const garbagePerByte = 2
const bytesBetweenLooks = 1024 * 1024
const since: { buffered: number; heapUsed: number; bin?: unknown } = { buffered: 0, heapUsed: 0 }

/** For a new buffer of this size, makes as much garbage as the process has not made by itself. */
export const hastenMinorCollection = (bufferSize: number): void => {
  if (!isNeeded || (since.buffered += bufferSize) < bytesBetweenLooks) return
  const grown = getHeapStatistics().used_heap_size - since.heapUsed
  // If the heap has shrunk, there has just been a collection.
  for (let left = grown < 0 ? 0 : since.buffered * garbagePerByte - grown; left > 0; left -= length * bytesEach) {
    // oxlint-disable-next-line unicorn/no-new-array -- `Array.from` would fill it one item at a time.
    since.bin = new Array(length)
  }
  since.buffered = 0
  since.heapUsed = getHeapStatistics().used_heap_size
}
