import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import type * as Scope from "effect/Scope"
import * as net from "node:net"
import * as Address from "../model/address.ts"
import { describe, InvalidConfigError } from "../model/errors.ts"
import * as Opt from "../model/options.ts"
import type { Server } from "./server/server.ts"
import type { Servers } from "./servers.ts"

/** Where to serve a cluster over TCP. */
export interface ListenOptions {
  /** The first NameServer's port; 0 takes any free one, as all other servers do. Default: 9876. */
  readonly port?: number | undefined
  /** The IP address to bind. Nothing checks credentials, so take care with any but the default, 127.0.0.1. */
  readonly host?: string | undefined
  /** The IP address that routes give for the brokers. Default: `host`, or 127.0.0.1 if that is 0.0.0.0 or `::`. */
  readonly advertise?: string | undefined
}

/** A cluster that is being served over TCP. */
export interface Listening {
  /** For a client's `nameServers`: the addresses, joined with `;`. */
  readonly nameServers: string
  /** The first NameServer's. */
  readonly port: number
}

const Options = Schema.Struct({
  port: Opt.orElse(Opt.integer(0, 65_535), 9876),
  host: Opt.optional(Opt.text),
  advertise: Opt.optional(Opt.text),
} satisfies Opt.FieldsOf<ListenOptions>)

const maxConnections = 1024
// A client that leaves this much unread is cut off.
const maxUnsentBytes = 64 * 1024 * 1024

const attach = (server: Server, socket: net.Socket): void => {
  const host = (socket.remoteAddress ?? "0.0.0.0").replace(/^::ffff:(?=.*\.)/, "")
  const address = Address.join({ host, port: socket.remotePort ?? 0 })
  socket.setNoDelay(true).on("error", () => socket.destroy())
  const session = server.accept({
    client: address,
    address,
    overTcp: true,
    write: (bytes) => {
      if (socket.writableLength > maxUnsentBytes) return void socket.destroy()
      socket.cork()
      socket.write(bytes)
      process.nextTick(() => socket.uncork())
    },
    drain: () => socket.resume(),
    close: () => process.nextTick(() => socket.destroy()),
  })
  if (session === undefined) return void socket.resetAndDestroy()
  socket.on("data", (chunk) => session.receive(chunk) || socket.pause()).on("close", () => session.hangUp())
}

const bind = Effect.fnUntraced(function* (server: Server, host: string, port: number, advertise: string) {
  const listener = net.createServer((socket) => attach(server, socket))
  listener.maxConnections = maxConnections
  yield* Effect.acquireRelease(
    Effect.callback<void, InvalidConfigError>((resume) => {
      listener.on("error", (cause) => {
        const reason = `cannot listen on ${Address.join({ host, port })} (${describe(cause)}); choose another port or host`
        resume(new InvalidConfigError({ field: "port", reason, cause }))
      })
      listener.listen({ host, port }, () => resume(Effect.void))
    }),
    () =>
      Effect.callback<void>((resume) => {
        server.tcpAddress = undefined
        listener.close(() => resume(Effect.void))
        for (const session of server.sessions) if (session.peer.overTcp) session.close()
      }),
  )
  server.tcpAddress = Address.join({ host: advertise, port: (listener.address() as net.AddressInfo).port })
})

/** Serves every server on a port of its own, for as long as the scope lasts. */
export const listen = Effect.fnUntraced(function* (
  { all, brokers, entrances, nameServers }: Servers,
  given: ListenOptions,
): Effect.fn.Return<Listening, InvalidConfigError, Scope.Scope> {
  const { port, ...options } = yield* Opt.check(Options, given)
  const host = options.host === undefined || options.host === "localhost" ? "127.0.0.1" : options.host
  const advertise = options.advertise ?? (host === "0.0.0.0" || host === "::" ? "127.0.0.1" : host)
  for (const [field, value] of Object.entries({ host, advertise })) {
    if (net.isIP(value) !== 0) continue
    return yield* new InvalidConfigError({ field, reason: `${JSON.stringify(value)} is not an IP address` })
  }
  if (all.some((server) => server.tcpAddress !== undefined)) {
    return yield* new InvalidConfigError({ field: "port", reason: "this cluster is already listening" })
  }
  // The NameServers last, so that no route names a broker that has no port yet.
  for (const server of new Set([...brokers, ...nameServers, ...entrances])) {
    yield* bind(server, host, server === entrances[0] ? port : 0, advertise)
  }
  const addresses = entrances.map((server) => server.tcpAddress ?? "")
  return { nameServers: addresses.join(";"), port: Address.split(addresses[0] ?? "").port }
})
