import { randomInt } from "node:crypto"
import { createServer, type Server } from "node:net"

export interface Reservation {
  /** Free, as are the two ports below it and the one above: a broker also takes those at -2 and +1. */
  readonly port: number
  readonly release: () => void
}

const listen = (port: number): Promise<Server | undefined> =>
  new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy()).unref()
    server.once("error", () => resolve(undefined))
    server.listen(port, "127.0.0.1", () => resolve(server))
  })

const isFree = async (port: number): Promise<boolean> => {
  const server = await listen(port)
  if (server === undefined) return false
  await new Promise((resolve) => server.close(resolve))
  return true
}

/**
 * Takes a block of five ports below the range that outgoing connections use. Listening on the block's first port keeps
 * parallel tests off it while a server starts or lies killed.
 */
export const reservePort = async (): Promise<Reservation> => {
  for (let tries = 0; tries < 100; tries++) {
    const first = 20_000 + 5 * randomInt(2_400)
    const guard = await listen(first)
    if (guard === undefined) continue
    const free = await Promise.all([1, 2, 3, 4].map((step) => isFree(first + step)))
    if (free.every(Boolean)) return { port: first + 3, release: () => void guard.close() }
    guard.close()
  }
  throw new Error("Found no five free loopback ports in a row between 20000 and 32000.")
}
