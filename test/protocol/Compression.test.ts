import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { createCipheriv, createHash } from "node:crypto"
import { readFileSync } from "node:fs"
import { constants, deflateRawSync, gzipSync } from "node:zlib"
import { type Compression, codecFlag, compress, decompress } from "../../src/protocol/Compression.ts"
import { decodeStored } from "../../src/protocol/StoredMessage.ts"
import { isOneZstdFrame } from "../../src/protocol/zstdFrame.ts"

const MiB = 1024 * 1024
const sha256 = (bytes: Uint8Array) => createHash("sha256").update(bytes).digest("hex")
const noise = (size: number) =>
  createCipheriv("aes-128-ctr", Buffer.alloc(16), Buffer.alloc(16)).update(Buffer.alloc(size))
const text = (size: number) => Buffer.from(noise(size).toString("hex").slice(0, size))

interface Vector {
  name: string
  kind: string
  hex: string
  messages: Array<{ sysFlag: number; bodyLength: number; bodySha256: string }>
}
const vectors = (
  JSON.parse(readFileSync(new URL("../vectors/messages.json", import.meta.url), "utf8")) as Array<Vector>
).filter(({ kind, messages }) => kind === "stored" && messages[0]!.sysFlag & 1)

it("has Java's output for every codec number", () => {
  expect(new Set(vectors.map(({ messages }) => messages[0]!.sysFlag))).toEqual(new Set([0x001, 0x101, 0x201, 0x301]))
})

for (const { name, hex, messages } of vectors) {
  it.effect(`reads Java's ${name}`, () =>
    Effect.gen(function* () {
      const stored = decodeStored(Buffer.from(hex, "hex"))[0]!
      const body = yield* decompress(stored.sysFlag, stored.body, messages[0]!.bodyLength)
      expect(sha256(body)).toBe(messages[0]!.bodySha256)
    }),
  )
}

it.effect("reads gzip under zlib's number, and every frame of a zstd body", () =>
  Effect.gen(function* () {
    for (const body of [text(100), text(MiB)]) {
      expect(sha256(yield* decompress(codecFlag.zlib, gzipSync(body), MiB))).toBe(sha256(body))
    }
    const frame = yield* compress("zstd", text(5000))
    expect(yield* decompress(codecFlag.zstd, Buffer.concat([frame, frame]), MiB)).toHaveLength(10_000)
    expect([frame, frame.subarray(0, -1), Buffer.concat([frame, frame])].map(isOneZstdFrame)).toEqual([
      true,
      false,
      false,
    ])
  }),
)

it.live("a large body waits for few turns of a busy event loop, and keeps no more memory than twice its size", () =>
  Effect.gen(function* () {
    const body = Buffer.from(JSON.stringify(Array.from({ length: 60_000 }, (_, id) => ({ id, name: `item ${id}` }))))
    const packed = yield* compress("zlib", body)
    let turns = 0
    const turn = () => {
      turns++
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20)
      next = setImmediate(turn)
    }
    let next = setImmediate(turn)
    const read = yield* decompress(codecFlag.zlib, packed, 8 * MiB)
    clearImmediate(next)
    // With Node's own chunk size it takes over 100.
    expect(turns).toBeLessThan(40)
    for (const bytes of [packed, read]) expect(bytes.buffer.byteLength).toBeLessThanOrEqual(2 * bytes.length)
  }),
)

it.effect("names a codec that it does not know", () =>
  Effect.gen(function* () {
    const error = yield* Effect.flip(decompress(0x501, text(10), MiB))
    expect(error.message).toContain("codec 5")
  }),
)

/** Each would inflate to 8 GiB, more than a Buffer or a WebAssembly heap holds, so only an early stop names the limit. */
const bombs: Record<Compression, () => Effect.Effect<Uint8Array>> = {
  zlib: () => {
    const block = deflateRawSync(Buffer.alloc(MiB), { finishFlush: constants.Z_FULL_FLUSH })
    return Effect.succeed(Buffer.concat([Buffer.of(0x78, 0x9c), ...Array<Buffer>(8192).fill(block)]))
  },
  lz4: () => Effect.map(compress("lz4", Buffer.alloc(MiB)), (frame) => Buffer.concat(Array(8192).fill(frame))),
  // A header that claims the size, then run-length blocks of 128 KiB.
  zstd: () => Effect.succeed(Buffer.from(`28b52ffdc0500000000002000000${"02001000".repeat(65_535)}03001000`, "hex")),
}

describe.each(["zlib", "lz4", "zstd"] as const)("%s", (codec) => {
  const read = (bytes: Uint8Array, maxSize = 8 * MiB) => decompress(codecFlag[codec], bytes, maxSize)

  it.effect("reads back what it wrote, on both sides of each size at which it changes method", () =>
    Effect.gen(function* () {
      for (const size of [1, 4096, 16_384, 16_385, 65_535, 65_536, 65_537, 131_072, 131_073, MiB]) {
        for (const body of [noise(size), text(size), Buffer.alloc(size, "订单")]) {
          expect(sha256(yield* read(yield* compress(codec, body), size)), `${size} bytes`).toBe(sha256(body))
        }
      }
      expect((yield* compress(codec, Buffer.alloc(MiB, "订单"))).length).toBeLessThan(MiB / 100)
    }),
  )

  it.effect("refuses one byte past the limit", () =>
    Effect.gen(function* () {
      for (const size of [5000, MiB]) {
        const error = yield* Effect.flip(read(yield* compress(codec, Buffer.alloc(size + 1)), size))
        expect(error.reason).toBe(`it inflates to more than the limit of ${size} bytes`)
      }
    }),
  )

  it.effect("stops a bomb at the limit", () =>
    Effect.gen(function* () {
      const bomb = yield* bombs[codec]()
      const before = process.memoryUsage.rss()
      const error = yield* Effect.flip(read(bomb, MiB))
      expect(error.reason).toContain("more than the limit")
      expect(process.memoryUsage.rss() - before).toBeLessThan(256 * MiB)
    }),
  )

  it.effect("refuses every truncation, other bytes and another codec's output, and works afterwards", () =>
    Effect.gen(function* () {
      const packed = yield* compress(codec, text(300))
      const foreign = yield* compress(codec === "lz4" ? "zstd" : "lz4", text(300))
      const truncations = Array.from(packed, (_, size) => packed.subarray(0, size))
      for (const bytes of [...truncations, noise(100), foreign]) {
        const error = yield* Effect.flip(read(bytes))
        expect(error.reason).toContain(`cannot be inflated as ${codec}`)
      }
      expect(yield* read(packed)).toEqual(text(300))
    }),
  )

  it.effect("ends with bytes or a typed error when any one byte is corrupt", () =>
    Effect.gen(function* () {
      const packed = yield* compress(codec, Buffer.concat([text(200), Buffer.alloc(9000, "abc")]))
      const outcomes = yield* Effect.forEach(packed, (byte, at) =>
        Effect.match(read(packed.with(at, byte ^ 0xff)), { onSuccess: () => "read", onFailure: (error) => error._tag }),
      )
      expect(new Set(outcomes).add("read")).toEqual(new Set(["InvalidMessageError", "read"]))
    }),
  )

  it.effect("lets the event loop turn during a large body", () =>
    Effect.gen(function* () {
      yield* read(yield* compress(codec, text(10)))
      let turns = 0
      const turn = () => {
        turns++
        next = setImmediate(turn)
      }
      let next = setImmediate(turn)
      yield* Effect.addFinalizer(() => Effect.sync(() => clearImmediate(next)))
      const packed = yield* compress(codec, text(4 * MiB))
      const whileCompressing = turns
      yield* read(packed)
      expect(whileCompressing).toBeGreaterThan(16)
      expect(turns - whileCompressing).toBeGreaterThan(16)
    }),
  )

  it.effect("keeps concurrent bodies apart, also when one is interrupted", () =>
    Effect.gen(function* () {
      yield* compress(codec, text(10))
      yield* Fiber.interrupt(yield* Effect.forkChild(compress(codec, text(MiB)), { startImmediately: true }))
      const bodies = Array.from({ length: 20 }, (_, index) => text(150_000 + index))
      const copies = yield* Effect.forEach(bodies, (body) => Effect.flatMap(compress(codec, body), read), {
        concurrency: "unbounded",
      })
      expect(copies.map(sha256)).toEqual(bodies.map(sha256))
    }),
  )
})
