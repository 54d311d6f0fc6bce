/** A batch's memory is used again only where nothing can still read it. These run over TCP, as only sockets do that. */
import { expect, it, vi } from "@effect/vitest"
import { Effect, Layer, Logger, Schedule } from "effect"
import { decodeBatch } from "../../../src/protocol/Batch.ts"
import { type ClientOptions, type Command, Producer, RemotingClient, RocketMQ, Transport } from "../../../src/index.ts"
import { BufferPool, releasesBytes } from "../../../src/remoting/bufferPool.ts"
import { FakeCluster, Requests } from "../../../src/testing/index.ts"
import { range } from "../support.ts"

const topic = "orders"
const letters = ["a", "b", "c"]
const batchOf = (letter: string) => range(8).map(() => ({ topic, body: letter.repeat(1000) }))
const lettersIn = (bytes: Uint8Array) =>
  [
    ...new Set(
      Buffer.from(bytes)
        .toString("latin1")
        .match(/([a-c])(?=\1{999})/g),
    ),
  ].join()

const overTcp = <A, E>(
  use: Effect.Effect<A, E, Producer | RemotingClient | FakeCluster>,
  options: Partial<ClientOptions> = {},
  overrides: RocketMQ.Overrides = {},
) =>
  Effect.gen(function* () {
    const { nameServers } = yield* (yield* FakeCluster).listen({ port: 0 })
    const client = RocketMQ.layer({ nameServers, ...options }, overrides) as Layer.Layer<RocketMQ.Services>
    const producer = Producer.layer({ group: "g", retry: () => Schedule.recurs(0) })
    // A batch is one request only once the broker has stored a lone message.
    const warmUp = Producer.use(({ send }) => send({ topic, body: "first" }))
    return yield* Effect.provide(Effect.andThen(warmUp, use), Layer.provideMerge(producer, client))
  }).pipe(
    Effect.scoped,
    Effect.provide(Logger.layer([])),
    Effect.provide(FakeCluster.layer({ brokers: 1, topics: { [topic]: { queues: 1 } } })),
  )

const sendAll = Producer.use((producer) => Effect.forEach(letters, (letter) => producer.sendBatch(batchOf(letter))))

type Keep = (bytes: Uint8Array) => void
const keepSend = (keep: Keep, command: Command.Command) =>
  command.code === Requests.Send.code && command.body.length > 1000 && keep(command.body)

const keepers: Record<string, (keep: Keep) => Effect.Effect<unknown, unknown>> = {
  "a request hook": (keep) =>
    overTcp(sendAll, {
      requestHook: (_, command, next) => {
        keepSend(keep, command)
        return next(command)
      },
    }),
  "a spy on a running RemotingClient": (keep) =>
    overTcp(
      Effect.gen(function* () {
        const invoke = vi.spyOn(yield* RemotingClient, "invoke")
        yield* sendAll
        for (const [, command] of invoke.mock.calls) keepSend(keep, command)
      }),
    ),
  "a spy on the Transport": (keep) => {
    const spy = Effect.map(Transport, (real) =>
      Transport.of({
        connect: (address, listener) =>
          Effect.map(real.connect(address, listener), (link) => ({
            write: (chunks) => {
              for (const chunk of chunks) if (chunk.length > 8000) keep(chunk)
              return link.write(chunks)
            },
          })),
      }),
    )
    return overTcp(sendAll, {}, { Transport: Layer.provide(Layer.effect(Transport, spy), Transport.layer) })
  },
}

for (const [name, run] of Object.entries(keepers)) {
  it.live(`${name} may keep the bytes that it sees`, () =>
    Effect.gen(function* () {
      const kept: Array<Uint8Array> = []
      yield* run((bytes) => kept.push(bytes))
      expect(kept.map(lettersIn)).toEqual(letters)
      expect(kept.map((bytes) => decodeBatch(bytes).length)).toEqual([8, 8, 8])
    }),
  )
}

it.live("the standard client keeps no request's bytes", () =>
  overTcp(Effect.map(RemotingClient, ({ invoke }) => expect(releasesBytes.has(invoke)).toBe(true))),
)

it("a pool gives each buffer to one taker, and keeps at most 4 MiB", () => {
  const pool = new BufferPool()
  const taken = range(20).map(() => pool.take(500_000))
  for (const buffer of taken) pool.give(buffer)
  const again = range(20).map(() => pool.take(400_000))
  expect(new Set(again).size).toBe(20)
  expect(again.filter((buffer) => taken.includes(buffer)).length).toSatisfy((count) => count >= 1 && count <= 8)
})

it.live("an unanswered request keeps its memory, since a socket may still be writing it", () =>
  Effect.gen(function* () {
    const bodies: Array<Uint8Array> = []
    const watcher = Effect.map(RemotingClient, (real) => {
      const invoke: typeof real.invoke = (address, command, options) => {
        keepSend((body) => bodies.push(body), command)
        return real.invoke(address, command, options)
      }
      releasesBytes.add(invoke)
      return RemotingClient.of({ ...real, invoke })
    })
    const send = Effect.gen(function* () {
      const producer = yield* Producer
      yield* producer.sendBatch(batchOf("a"))
      yield* (yield* FakeCluster).intercept(Requests.Send, { times: 1, delay: 1000 })
      yield* Effect.flip(producer.sendBatch(batchOf("b"), { timeout: 100 }))
      yield* producer.sendBatch(batchOf("c"))
    })
    yield* overTcp(
      send,
      {},
      { RemotingClient: Layer.provide(Layer.effect(RemotingClient, watcher), RemotingClient.layer) },
    )
    expect(bodies.map(lettersIn)).toEqual(["b", "b", "c"])
  }),
)
