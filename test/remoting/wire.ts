/** A hand-made Transport whose other end is the test. */
import { Effect, Layer } from "effect"
import {
  ClientConfig,
  type ClientOptions,
  Command,
  ConnectionError,
  RemotingClient,
  Transport,
} from "../../src/index.ts"
import { encodeFrame, type Frame, FrameDecoder, FrameFlag } from "../../src/protocol/Frame.ts"

export interface End {
  readonly address: string
  /** The frames of each write. */
  readonly writes: Array<Array<Frame>>
  readonly frames: () => Array<Frame>
  /** Makes writes ask for a pause. */
  full: boolean
  released: boolean
  readonly drain: () => void
  readonly push: (bytes: Uint8Array) => void
  readonly reply: (to: Frame | undefined, parts?: Partial<Command.Command>) => void
  readonly close: () => void
}

/** Lets every fiber that can run do so. */
export const settle = Effect.forEach(Array.from({ length: 20 }), () => Effect.yieldNow, { discard: true })

export const makeWire = Effect.fnUntraced(function* (options: Partial<ClientOptions> = {}) {
  const ends: Array<End> = []
  const state = { connecting: "succeeds" as "succeeds" | "fails" | "hangs" }
  const transport = Transport.of({
    connect: Effect.fnUntraced(function* (address, listener) {
      if (state.connecting === "hangs") return yield* Effect.never
      if (state.connecting === "fails") return yield* new ConnectionError({ address, notSent: true, cause: "refused" })
      const end: End = {
        address,
        writes: [],
        frames: () => end.writes.flat(),
        full: false,
        released: false,
        drain: () => {
          end.full = false
          listener.onDrain()
        },
        push: listener.onData,
        reply: (to, parts) => end.push(encodeFrame(Command.make({ code: 0, ...parts }), to!.opaque, FrameFlag.Reply)),
        close: () => listener.onClose("reset"),
      }
      ends.push(end)
      yield* Effect.addFinalizer(() => Effect.sync(() => (end.released = true)))
      const decoder = new FrameDecoder()
      return {
        write: (chunks: ReadonlyArray<Uint8Array>) => {
          end.writes.push(decoder.push(Buffer.concat(chunks)))
          return !end.full
        },
      }
    }),
  })
  const below = Layer.merge(
    Layer.succeed(Transport, transport),
    ClientConfig.layer({ nameServers: "ns:1", ...options }),
  )
  const remoting = yield* Effect.provide(RemotingClient, yield* Layer.build(Layer.provide(RemotingClient.layer, below)))
  return { ends, remoting, state }
})
