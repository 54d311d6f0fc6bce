import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Layer from "effect/Layer"
import * as Redacted from "effect/Redacted"
import type * as Scope from "effect/Scope"
import * as net from "node:net"
import { markAsUntransferable } from "node:worker_threads"
import * as Address from "../model/address.ts"
import { ClientConfig, type TlsOptions } from "../model/ClientConfig.ts"
import { ConnectionError } from "../model/errors.ts"
import { oncePer } from "../runtime/layers.ts"
import { hastenMinorCollection } from "../runtime/minorCollections.ts"
import { finishWithin } from "../runtime/shutdown.ts"
import { releasesBytes } from "./bufferPool.ts"
import { HostAddresses } from "./hostAddresses.ts"

/** What a connection tells its owner. Plain callbacks, because they run for every chunk. */
export interface LinkListener {
  readonly onData: (chunk: Uint8Array) => void
  /** There is room again after a `write` returned false. */
  readonly onDrain: () => void
  readonly onClose: (cause: unknown) => void
}

/** An open connection. */
export interface Link {
  /** Takes all of the chunks, as one write. False asks for no more until `onDrain`. */
  readonly write: (chunks: ReadonlyArray<Uint8Array>) => boolean
  /** How many other addresses its host name has. After a connection that fails, the next tries another. */
  readonly otherAddresses?: number
}

/** What `Transport` provides. */
export interface TransportService {
  /** Connects for as long as the scope lasts. A scope that fails cuts the connection; any other end lets writes finish. */
  readonly connect: (address: string, listener: LinkListener) => Effect.Effect<Link, ConnectionError, Scope.Scope>
}

type Dial = (target: Address.HostPort & net.TcpNetConnectOpts, onConnect: () => void) => net.Socket

const lingerMillis = 1000
const blockSize = 128 * 1024
const smallestRead = 4096

const tlsDial = async (options: TlsOptions): Promise<Dial> => {
  const tls = await import("node:tls")
  return (target, onConnect) =>
    tls.connect(
      {
        ...target,
        ca: options.ca === undefined ? undefined : [options.ca].flat(),
        cert: options.cert,
        key: options.key && Redacted.value(options.key),
        passphrase: options.passphrase && Redacted.value(options.passphrase),
        // Server name indication carries names only, never IP addresses.
        servername: [options.serverName ?? target.host].find((name) => net.isIP(name) === 0),
        checkServerIdentity: (_, certificate) =>
          tls.checkServerIdentity(options.serverName ?? target.host, certificate),
        rejectUnauthorized: options.verify ?? true,
      },
      onConnect,
    )
}

// Closing with unread replies would reset the connection, and the broker could lose one-way requests that it has not read.
const hangUp = (socket: net.Socket): Effect.Effect<boolean> =>
  finishWithin(
    lingerMillis,
    Effect.callback<void>((resume) => void socket.once("close", () => resume(Effect.void)).end()),
  )

// A server that enforces TLS hangs up on plain text without a word.
const closeReason = (socket: net.Socket): string =>
  socket.bytesRead === 0 && !("encrypted" in socket)
    ? "closed by the other side before any reply; if it enforces TLS, set the tls option"
    : "closed by the other side"

const writeAll = (socket: net.Socket, chunks: ReadonlyArray<Uint8Array>): boolean => {
  socket.cork()
  for (const chunk of chunks) socket.write(chunk)
  socket.uncork()
  // What the kernel took at once is no reason to wait.
  return !socket.writableNeedDrain || socket.writableLength === 0
}

const newBlock = (): Buffer => {
  hastenMinorCollection(blockSize)
  const block = Buffer.allocUnsafeSlow(blockSize)
  // A handler could otherwise move it to a worker with a message's body, while the socket still writes to it.
  markAsUntransferable(block.buffer)
  return block
}

/** Reads into one block after another, so that chunks lie side by side and none costs an allocation of its own. */
const reader = ({ onData }: LinkListener): net.OnReadOpts => {
  let room = newBlock()
  return {
    buffer: () => (room.length >= smallestRead ? room : (room = newBlock())),
    callback: (length) => {
      const chunk = room.subarray(0, length)
      room = room.subarray(length)
      try {
        onData(chunk)
      } catch (defect) {
        // Thrown from here, it would make Node read over this chunk.
        queueMicrotask(() => {
          throw defect
        })
      }
      return true
    },
  }
}

const make = (dial: Dial, attemptMillis: number, hosts: HostAddresses): TransportService => ({
  connect: (address, listener) =>
    Effect.gen(function* () {
      let socket: net.Socket | undefined
      let connected = false
      let ip: string | undefined
      let otherAddresses = 0
      yield* Effect.addFinalizer((exit) => {
        ip ??= socket?.remoteAddress
        if (otherAddresses > 0 && ip !== undefined && Exit.hasFails(exit)) hosts.failed(address, ip)
        const graceful = socket !== undefined && connected && !socket.destroyed && !Exit.hasFails(exit)
        return Effect.andThen(
          graceful && socket !== undefined ? hangUp(socket) : Effect.void,
          Effect.sync(() => socket?.destroy()),
        )
      })
      return yield* Effect.callback<Link, ConnectionError>((resume) => {
        const fail = (cause: unknown): void =>
          connected ? listener.onClose(cause) : resume(new ConnectionError({ address, notSent: true, cause }))
        try {
          const lookup = hosts.lookup(address, (count) => (otherAddresses = count - 1))
          const options = { lookup, autoSelectFamilyAttemptTimeout: attemptMillis, onread: reader(listener) }
          const opened = dial({ ...Address.split(address), ...options }, () => {
            connected = true
            ip = opened.remoteAddress
            resume(Effect.succeed({ write: (chunks) => writeAll(opened, chunks), otherAddresses }))
          })
          socket = opened
            .setNoDelay(true)
            .on("drain", listener.onDrain)
            .on("error", fail)
            .on("close", () => fail(closeReason(opened)))
        } catch (cause) {
          // Node throws at once for a port out of range or an unreadable key.
          fail(cause)
        }
      })
    }),
})

/** Bytes to and from an address, over TCP or TLS. */
export class Transport extends Context.Service<Transport, TransportService>()("effect-rocketmq/Transport") {
  /** Uses Node's sockets, with TLS if ClientConfig asks for it. */
  static readonly layer: Layer.Layer<Transport, never, ClientConfig> = oncePer(
    [ClientConfig],
    Layer.effect(
      Transport,
      Effect.gen(function* () {
        const { requestTimeout, tls } = yield* ClientConfig
        const dial = tls === undefined ? net.connect : yield* Effect.promise(() => tlsDial(tls))
        // Node gives each address of a host name 250 ms, which is less than a far server needs.
        const attemptMillis = Math.ceil(Math.min(Math.max(requestTimeout / 3, 250), 10_000))
        const transport = make(dial, attemptMillis, new HostAddresses())
        releasesBytes.add(transport.connect)
        return transport
      }),
    ),
  )
}
