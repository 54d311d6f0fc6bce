import { once } from "node:events"
import { type AddressInfo, connect, createServer, type Socket } from "node:net"
import { split } from "../src/model/address.ts"

/** A cluster of one broker, as clients see it through a link. Change the figures between rounds. */
export interface Link {
  readonly nameServer: string
  roundTrip: number
  bytesPerSecond: number
  readonly moved: { up: number; down: number }
  readonly close: () => void
}

// A large write arrives in pieces, as it does over TCP.
const pieceMillis = 20

/** Loopback relays in front of a NameServer and its broker. Routes name the broker's relay, so any client can use them. */
export const startLink = async (nameServer: string, broker: string): Promise<Link> => {
  const state = { roundTrip: 0, bytesPerSecond: Infinity, moved: { up: 0, down: 0 } }
  const busyUntil = { up: 0, down: 0 }
  const sockets = new Set<Socket>()

  const carry = (from: Socket, to: Socket, way: "up" | "down", change: (chunk: Buffer) => Buffer): void => {
    const waiting: Array<{ due: number; piece: Buffer | undefined }> = []
    let timer: NodeJS.Timeout | undefined
    const deliver = (): void => {
      to.cork()
      while (waiting[0] !== undefined && waiting[0].due <= performance.now()) {
        const { piece } = waiting.shift()!
        if (piece === undefined) to.destroySoon()
        else to.write(piece)
      }
      to.uncork()
      timer = waiting[0] && setTimeout(deliver, waiting[0].due - performance.now())
    }
    const add = (piece?: Buffer): void => {
      const length = piece?.length ?? 0
      state.moved[way] += length
      busyUntil[way] = Math.max(busyUntil[way], performance.now()) + (length * 1000) / state.bytesPerSecond
      waiting.push({ due: busyUntil[way] + state.roundTrip / 2, piece })
    }
    sockets.add(from.setNoDelay(true))
    from.on("error", () => {})
    from.on("data", (chunk: Buffer) => {
      const [bytes, size] = [change(chunk), Math.min((state.bytesPerSecond * pieceMillis) / 1000, chunk.length)]
      for (let start = 0; start < bytes.length; start += size) add(bytes.subarray(start, start + size))
      if (timer === undefined) deliver()
    })
    from.on("close", () => {
      sockets.delete(from)
      add()
      if (timer === undefined) deliver()
    })
  }

  const relay = async (target: string, change = (chunk: Buffer) => chunk) => {
    const server = createServer((client) => {
      const upstream = connect(split(target).port, "127.0.0.1")
      carry(client, upstream, "up", (chunk) => chunk)
      carry(upstream, client, "down", change)
    })
    await once(server.listen(0, "127.0.0.1"), "listening")
    return { server, address: `127.0.0.1:${(server.address() as AddressInfo).port}` }
  }

  const toBroker = await relay(broker)
  if (toBroker.address.length !== broker.length) throw new Error("A route can only be given a port of the same length.")
  const toNameServer = await relay(nameServer, (chunk) =>
    Buffer.from(chunk.toString("latin1").replaceAll(broker, toBroker.address), "latin1"),
  )
  const close = (): void => {
    for (const { server } of [toBroker, toNameServer]) server.close()
    for (const socket of sockets) socket.destroy()
  }
  return Object.assign(state, { nameServer: toNameServer.address, close })
}
