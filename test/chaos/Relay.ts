import { once } from "node:events"
import { type AddressInfo, connect, createServer, type Socket } from "node:net"

/** What happens to the traffic. `swallow` is a lost path: a connection that loses a byte is dead, and nobody is told. */
export type Condition = "clear" | "stall" | "reset" | "swallow"

export interface Relay {
  readonly address: string
  readonly set: (condition: Condition) => void
  readonly close: () => void
}

/** A loopback proxy in front of one loopback port. */
export const startRelay = async (port: number): Promise<Relay> => {
  const sockets = new Set<Socket>()
  let condition: Condition = "clear"

  const apply = (socket: Socket) => {
    if (condition === "stall") socket.pause()
    else if (condition !== "reset") socket.resume()
    else if (socket.connecting) socket.destroy()
    else socket.resetAndDestroy()
  }

  const server = createServer((client) => {
    const upstream = connect(port, "127.0.0.1")
    let isDead = false
    const passes = () => !(isDead ||= condition === "swallow")
    const join = (from: Socket, to: Socket) => {
      sockets.add(from.setNoDelay(true))
      from.on("data", (chunk) => passes() && to.write(chunk))
      from.on("error", () => {})
      from.on("close", () => {
        sockets.delete(from)
        if (passes()) to.destroySoon()
      })
      apply(from)
    }
    join(client, upstream)
    join(upstream, client)
  })
  await once(server.listen(0, "127.0.0.1"), "listening")

  return {
    address: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    set: (next) => {
      condition = next
      sockets.forEach(apply)
    },
    close: () => {
      server.close()
      for (const socket of sockets) socket.destroy()
    },
  }
}

/** A relay for each port, started on first use, since a broker can come back on a new one. */
export const makeRelays = () => {
  const relays = new Map<number, Promise<Relay>>()
  return {
    to: (port: number): Promise<Relay> => {
      if (!relays.has(port)) relays.set(port, startRelay(port))
      return relays.get(port)!
    },
    close: async () => (await Promise.all(relays.values())).forEach((relay) => relay.close()),
  }
}

export type Relays = ReturnType<typeof makeRelays>
