import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { randomBytes } from "node:crypto"
import { inject } from "vitest"
import { type Compression, codecFlag, compress, decompress } from "../../src/protocol/Compression.ts"
import { type JavaCompression, startJavaPeer } from "./support/index.ts"

const target = inject("target")
const codecs: ReadonlyArray<Compression> = target.version === "4.9.3" ? ["zlib"] : ["zlib", "lz4", "zstd"]

it.live("Java's codecs and ours read each other", () =>
  Effect.gen(function* () {
    const java = yield* Effect.acquireRelease(
      Effect.promise(() => startJavaPeer(target)),
      (peer) => Effect.promise(peer.stop),
    )
    const mixed = Buffer.concat([Buffer.alloc(100_000, "订单 🙂"), randomBytes(200_000), Buffer.alloc(3_800_000, "a")])
    for (const codec of codecs) {
      const type = codec.toUpperCase() as JavaCompression
      for (const body of [Buffer.of(1), Buffer.alloc(5000, "订单"), randomBytes(65_536), mixed]) {
        const ours = yield* compress(codec, body)
        const theirs = yield* Effect.promise(() => java.compress(type, body))
        expect(body.equals(yield* Effect.promise(() => java.decompress(type, ours))), `our ${codec}`).toBe(true)
        expect(body.equals(yield* decompress(codecFlag[codec], theirs, body.length)), `Java's ${codec}`).toBe(true)
      }
    }
  }),
)
