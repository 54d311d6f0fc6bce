import * as Effect from "effect/Effect"
import * as Address from "../model/address.ts"
import { ConnectionError } from "../model/errors.ts"
import type { Link, LinkListener, TransportService } from "../remoting/Transport.ts"
import { Direction, type Shape } from "./link.ts"
import type { Server } from "./server/server.ts"
import type { Servers } from "./servers.ts"

/** Which connections a fault applies to. */
export interface Between {
  /** A client's id, or its `instanceName`. Default: every client. */
  readonly client?: string | undefined
  /** Such as `broker-a`. Default: every server. */
  readonly server?: string | undefined
}

export const isBetween = (between: Between, client: string, server: string): boolean =>
  (between.server === undefined || between.server === server) &&
  (between.client === undefined || between.client === client || client.includes(`@${between.client}#`))

const vipAddress = (address: string): string => {
  const { host, port } = Address.split(address)
  return Address.join({ host, port: port - 2 })
}

// What a client's kernel would take while nothing is acknowledged.
const sendBufferSize = 4 * 1024 * 1024
const noBytes = new Uint8Array()

/**
 * Connections in memory. A request runs within the client's write, and what the server writes arrives through Effect's
 * scheduler, so that a TestClock can follow the work.
 */
export class Network {
  readonly #servers: Servers
  readonly #partitions = new Set<Between>()
  readonly #shapes: Array<Between & Shape> = []
  /** Each moves what a partition has held up, if it now can. */
  readonly #onHeal = new Set<() => void>()

  constructor(servers: Servers) {
    this.#servers = servers
  }

  /** Holds up traffic both ways, with no error, until the result is called. */
  partition(between: Between): () => void {
    const partition = { ...between }
    this.#partitions.add(partition)
    return () => {
      this.#partitions.delete(partition)
      for (const resume of this.#onHeal) resume()
    }
  }

  /** Slows traffic until the result is called. Where two apply, the newer counts. */
  shape(shape: Between & Shape): () => void {
    this.#shapes.push(shape)
    return () => {
      if (this.#shapes.includes(shape)) this.#shapes.splice(this.#shapes.indexOf(shape), 1)
    }
  }

  transport(client: string): TransportService {
    const { all, brokers } = this.#servers
    return {
      connect: (address, listener) =>
        Effect.gen({ self: this }, function* () {
          const server =
            all.find((other) => other.address === address || other.tcpAddress === address) ??
            brokers.find((broker) => vipAddress(broker.address) === address)
          if (server !== undefined) yield* this.#reachable(client, server)
          const end = yield* Effect.acquireRelease(
            Effect.sync(() => server && this.#open(client, server, listener)),
            (opened) => Effect.sync(() => opened?.close()),
          )
          const cause = Object.assign(new Error(`connect ECONNREFUSED ${address}`), { code: "ECONNREFUSED" })
          return end ?? (yield* new ConnectionError({ address, notSent: true, cause }))
        }),
    }
  }

  #isCut(client: string, server: Server): boolean {
    for (const partition of this.#partitions) if (isBetween(partition, client, server.name)) return true
    return false
  }

  #reachable(client: string, server: Server): Effect.Effect<void> {
    return Effect.callback((resume) => {
      const check = (): void => {
        if (this.#isCut(client, server)) return
        this.#onHeal.delete(check)
        resume(Effect.void)
      }
      this.#onHeal.add(check)
      check()
      return Effect.sync(() => this.#onHeal.delete(check))
    })
  }

  #open(client: string, server: Server, listener: LinkListener): (Link & { readonly close: () => void }) | undefined {
    const { world } = this.#servers
    const { background, next } = world
    const shapeNow = (): Shape | undefined => this.#shapes.findLast((shape) => isBetween(shape, client, server.name))
    const [up, down] = [new Direction(world, "up", shapeNow), new Direction(world, "down", shapeNow)]
    let toServer: Array<Uint8Array> = []
    let toServerSize = 0
    let toClient: Array<Uint8Array> = []
    let due = false
    let drained = false
    let clientClosed = false
    let serverClosed = false

    const deliver = (): void => {
      due = false
      if (this.#isCut(client, server) || clientClosed) return
      const chunks = toClient
      const closes = serverClosed
      toClient = []
      if (chunks.length > 0) listener.onData(Buffer.concat(chunks))
      if (closes) listener.onClose("closed by the other side")
      else if (drained) {
        drained = false
        listener.onDrain()
      }
    }
    const deliverSoon = (): void => {
      if (!due) background.soon(deliver)
      due = true
    }
    const session = server.accept({
      client,
      address: `127.0.0.1:${40_000 + (next() % 20_000)}`,
      overTcp: false,
      write: (bytes) =>
        down.carry(bytes, (piece) => {
          if (!clientClosed) toClient.push(piece)
          deliverSoon()
        }),
      drain: () => {
        drained = true
        deliverSoon()
      },
      close: () =>
        down.carry(noBytes, () => {
          serverClosed = true
          if (clientClosed) this.#onHeal.delete(resume)
          deliverSoon()
        }),
    })
    if (session === undefined) return undefined

    const resume = (): void => {
      if (this.#isCut(client, server)) return
      if (clientClosed) {
        this.#onHeal.delete(resume)
        return session.hangUp()
      }
      const chunks = toServer
      toServer = []
      toServerSize = 0
      if (chunks.length > 0) drained = session.receive(Buffer.concat(chunks))
      deliverSoon()
    }
    this.#onHeal.add(resume)

    const arrive = (bytes: Uint8Array): boolean => {
      if (!this.#isCut(client, server)) return session.receive(bytes)
      toServer.push(bytes)
      return (toServerSize += bytes.length) < sendBufferSize
    }

    return {
      write: (chunks) => {
        const bytes = Buffer.concat(chunks)
        if (up.isImmediate) return arrive(bytes)
        up.carry(bytes, arrive)
        return true
      },
      close: () => {
        clientClosed = true
        toClient = []
        up.carry(noBytes, () => {
          toServer = []
          resume()
        })
      },
    }
  }
}
