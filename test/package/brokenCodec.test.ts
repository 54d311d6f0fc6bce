import { assert, it } from "@effect/vitest"
import { Cause, Effect } from "effect"
import { vi } from "vitest"
import { codecFlag, compress, decompress } from "../../src/protocol/Compression.ts"

vi.mock("compress-utils/lz4/decompress", async (original) => {
  const module = await original<typeof import("compress-utils/lz4/decompress")>()
  return { ...module, preload: vi.fn(module.preload).mockRejectedValueOnce(new Error("out of memory")) }
})

it.effect("a codec that fails to load is a defect and not the message's fault, and is loaded again", () =>
  Effect.gen(function* () {
    const body = Buffer.from("sound")
    const read = decompress(codecFlag.lz4, yield* compress("lz4", body), 100)
    const cause = yield* Effect.flip(Effect.sandbox(read))
    assert.deepEqual([Cause.hasDies(cause), Cause.hasFails(cause)], [true, false])
    assert.deepEqual(yield* read, body)
  }),
)
