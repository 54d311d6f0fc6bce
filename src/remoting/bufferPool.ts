/**
 * The functions of this client's own that are done with a request's bytes once it is answered. Anything that stands in
 * for one of them, such as a spy, a hook or a fake, may keep the bytes.
 */
export const releasesBytes = new WeakSet<object>()

const maxKeptBytes = 4 * 1024 * 1024

const classOf = (size: number): number => 32 - Math.clz32(size - 1)

/** Memory for request bodies. New memory for each can make V8 run one full collection after another. */
export class BufferPool {
  #kept: Array<Array<Buffer> | undefined> = []
  #keptBytes = 0

  /** At least this many bytes, not cleared. */
  take(size: number): Buffer {
    const buffer = this.#kept[classOf(size)]?.pop()
    this.#keptBytes -= buffer?.length ?? 0
    return buffer ?? Buffer.allocUnsafeSlow(2 ** classOf(size))
  }

  /** Only after an answer, which a server gives once it has read the whole frame. Until then a socket may be writing it. */
  give(buffer: Buffer): void {
    // It starts again, or sizes that are no longer asked for would fill it for good.
    if (this.#keptBytes + buffer.length > maxKeptBytes) {
      this.#kept = []
      this.#keptBytes = 0
    }
    const sameSize = (this.#kept[classOf(buffer.length)] ??= [])
    sameSize.push(buffer)
    this.#keptBytes += buffer.length
  }
}
