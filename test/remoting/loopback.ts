import { Effect } from "effect"
import * as net from "node:net"
import * as Address from "../../src/model/address.ts"

/** Runs a server on a free loopback port while the scope lasts, and gives its address. */
export const listening = (server: net.Server, host: string = "127.0.0.1") => {
  const sockets = new Set<net.Socket>()
  server.on("connection", (socket) => sockets.add(socket.on("error", () => {})))
  return Effect.acquireRelease(
    Effect.callback<string>((resume) => {
      server.on("error", (error) => resume(Effect.die(error)))
      server.listen(0, host, () =>
        resume(Effect.succeed(Address.join({ host, port: (server.address() as net.AddressInfo).port }))),
      )
    }),
    () =>
      Effect.callback<void>((resume) => {
        server.close(() => resume(Effect.void))
        for (const socket of sockets) socket.destroy()
      }),
  )
}

/** The address of a server of ours that has just stopped. */
export const deadAddress = Effect.scoped(Effect.suspend(() => listening(net.createServer())))

/** Passes connections on to a server, as a tunnel or a published port does. */
export const relay = Effect.fnUntraced(function* (to: string, host?: string) {
  const sockets = new Set<net.Socket>()
  const state = { open: true, connections: 0 }
  const server = net.createServer((socket) => {
    if (!state.open) return void socket.resetAndDestroy()
    state.connections++
    const onward = net.connect(Address.split(to)).on("error", () => socket.destroy())
    sockets.add(socket.on("close", () => onward.destroy()))
    socket.pipe(onward).pipe(socket)
  })
  const setOpen = (open: boolean) =>
    Effect.sync(() => {
      state.open = open
      if (!open) for (const socket of sockets) socket.destroy()
    })
  return { address: yield* listening(server, host), connections: () => state.connections, setOpen }
})
