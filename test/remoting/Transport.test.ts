import { expect, it, vi } from "@effect/vitest"
import { Deferred, Effect, Fiber, Layer, Queue } from "effect"
import * as net from "node:net"
import { networkInterfaces } from "node:os"
import { ClientConfig, type ClientOptions, Command, RemotingClient, Transport } from "../../src/index.ts"
import { encodeFrame, type Frame, FrameDecoder, FrameFlag } from "../../src/protocol/Frame.ts"
import { deadAddress, listening } from "./loopback.ts"

const client = (options: Partial<ClientOptions> = {}) =>
  RemotingClient.layer.pipe(
    Layer.provide(Transport.layer),
    Layer.provide(
      ClientConfig.layer({ nameServers: "127.0.0.1", requestTimeout: 20_000, silenceTimeout: 60_000, ...options }),
    ),
  )

const invoke = (address: string, code: number, body: Uint8Array = new Uint8Array()) =>
  RemotingClient.use((remoting) => remoting.invoke(address, Command.make({ code, body }), { timeout: "20 seconds" }))

const server = (onFrame: (frame: Frame, socket: net.Socket) => unknown) =>
  net.createServer((socket) => {
    const decoder = new FrameDecoder()
    socket.on("data", (chunk) => decoder.push(chunk).forEach((frame) => onFrame(frame, socket)))
  })

const echo = (frame: Frame, socket: net.Socket) => socket.write(encodeFrame(frame, frame.opaque, FrameFlag.Reply))

it.live("many requests, more than the socket holds, come back intact over one connection", () =>
  Effect.gen(function* () {
    let connections = 0
    const address = yield* listening(server(echo).on("connection", () => connections++))
    const bodies = Array.from({ length: 2000 }, (_, index) => Buffer.alloc(index % 100 ? index : 2 << 20, index))
    const replies = yield* Effect.forEach(bodies, (body) => invoke(address, 1, body), { concurrency: "unbounded" })
    expect(replies.filter(({ body }, index) => bodies[index]?.equals(body))).toHaveLength(2000)
    expect(connections).toBe(1)
  }).pipe(Effect.provide(client())),
)

it.live("a body's memory cannot be moved away from under the socket", () =>
  Effect.gen(function* () {
    const address = yield* listening(server(echo))
    const { body } = yield* invoke(address, 1, Buffer.alloc(40_000, 1))
    // Node 20 copies instead, and later ones refuse.
    yield* Effect.ignore(Effect.try(() => structuredClone(body, { transfer: [body.buffer as ArrayBuffer] })))
    expect(body.length).toBe(40_000)
    expect([...(yield* invoke(address, 1, Uint8Array.of(2))).body]).toEqual([2])
  }).pipe(Effect.provide(client())),
)

it.live("a listener's throw is raised later, and the chunk that it was given stays whole", () =>
  Effect.gen(function* () {
    const address = yield* listening(net.createServer((socket) => socket.pipe(socket)))
    const later = vi.spyOn(globalThis, "queueMicrotask")
    yield* Effect.addFinalizer(() => Effect.sync(() => later.mockRestore()))
    const chunks = yield* Queue.unbounded<Uint8Array>()
    const tasks: Array<() => void> = []
    const onData = (chunk: Uint8Array) => {
      Queue.offerUnsafe(chunks, chunk)
      later.mockImplementationOnce((task) => void tasks.push(task))
      throw new Error("a bug")
    }
    const link = yield* (yield* Transport).connect(address, { onData, onDrain: () => {}, onClose: () => {} })
    const echoed = yield* Effect.forEach([1, 2], (byte) => {
      link.write([Uint8Array.of(byte)])
      return Queue.take(chunks)
    })
    expect(echoed.map((chunk) => [...chunk])).toEqual([[1], [2]])
    expect(tasks[0]).toThrow("a bug")
  }).pipe(Effect.provide(Layer.provide(Transport.layer, ClientConfig.layer({ nameServers: "127.0.0.1" })))),
)

const hasIPv6 = Object.values(networkInterfaces()).some((list) => list?.some(({ address }) => address === "::1"))

it.live.runIf(hasIPv6)("an IPv6 address works with brackets, and without as brokers advertise it", () =>
  Effect.gen(function* () {
    const address = yield* listening(server(echo), "::1")
    for (const form of [address, address.replace("[::1]", "0:0:0:0:0:0:0:1")]) {
      expect((yield* invoke(form, 7)).code).toBe(7)
    }
  }).pipe(Effect.provide(client())),
)

it.live.each(["end", "resetAndDestroy"] as const)(
  "after the server's %s a request fails, and the next reconnects",
  (how) =>
    Effect.gen(function* () {
      const address = yield* listening(
        server((frame, socket) => (frame.code === 9 ? socket[how]() : echo(frame, socket))),
      )
      yield* invoke(address, 1)
      expect((yield* Effect.flip(invoke(address, 9))).message).toContain(`Lost the connection to ${address}`)
      expect((yield* invoke(address, 2)).code).toBe(2)
    }).pipe(Effect.provide(client())),
)

it.live("a closed port, and one that cannot exist, are failures that sent nothing", () =>
  Effect.gen(function* () {
    for (const address of [yield* deadAddress, "127.0.0.1:99999"]) {
      expect(yield* Effect.flip(invoke(address, 1))).toMatchObject({ _tag: "ConnectionError", address, notSent: true })
    }
  }).pipe(Effect.provide(client())),
)

it.live("a server that says nothing is cut off", () =>
  Effect.gen(function* () {
    const cut = yield* Deferred.make<void>()
    const mute = net.createServer((socket) => socket.resume().on("close", () => Deferred.doneUnsafe(cut, Effect.void)))
    expect((yield* Effect.flip(invoke(yield* listening(mute), 1))).message).toContain("silent for")
    yield* Deferred.await(cut)
  }).pipe(Effect.provide(client({ silenceTimeout: 100 }))),
)

it.live("closing delivers the one-way requests that were written, then fails what still waits", () =>
  Effect.gen(function* () {
    let received = 0
    const ended = yield* Deferred.make<void>()
    const counter = server(() => received++).on("connection", (socket) =>
      socket.on("close", () => Deferred.doneUnsafe(ended, Effect.void)),
    )
    const address = yield* listening(counter)
    const waiting = yield* Effect.gen(function* () {
      const remoting = yield* RemotingClient
      const fiber = yield* Effect.forkDetach(invoke(address, 1), { startImmediately: true })
      const oneway = remoting.oneway(address, Command.make({ code: 2, body: Buffer.alloc(1000) }))
      yield* Effect.replicateEffect(oneway, 1000, { concurrency: "unbounded" })
      return fiber
    }).pipe(Effect.provide(client()))
    yield* Deferred.await(ended)
    expect([received, (yield* Effect.flip(Fiber.join(waiting)))._tag]).toEqual([1001, "ClientClosedError"])
  }),
)
