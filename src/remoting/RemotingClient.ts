import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Option from "effect/Option"
import * as PubSub from "effect/PubSub"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import { ClientConfig } from "../model/ClientConfig.ts"
import type { Command } from "../model/Command.ts"
import { ClientClosedError, ConnectionError, type RemotingError, RequestTimeoutError } from "../model/errors.ts"
import * as Health from "../model/Health.ts"
import { FrameFlag } from "../protocol/Frame.ts"
import { CheckFilter } from "../protocol/requests/membership.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import { sign } from "../protocol/signature.ts"
import { oncePer } from "../runtime/layers.ts"
import * as Metrics from "../runtime/metrics.ts"
import { summarize } from "../runtime/redact.ts"
import * as Series from "../runtime/series.ts"
import { Supervisor } from "../runtime/supervisor.ts"
import { releasesBytes } from "./bufferPool.ts"
import { Connection, type ConnectionOwner } from "./connection.ts"
import * as RequestHandlers from "./requestHandlers.ts"
import { Transport } from "./Transport.ts"

/** A connection to a server opened, or the one in use closed or was told to go away. */
export interface ConnectionEvent {
  readonly _tag: "Opened" | "Closed"
  readonly address: string
}

/** What `RemotingClient` provides. */
export interface RemotingClientService {
  /** Sends a request and gives the reply, whatever its code. The body is not copied, so change it only after a reply, if ever. */
  readonly invoke: (
    address: string,
    command: Command,
    options: { readonly timeout: Duration.Input },
  ) => Effect.Effect<Command, RemotingError>
  /** Ends once the request is written. */
  readonly oneway: (address: string, command: Command) => Effect.Effect<void, RemotingError>
  /** Handles the brokers' requests with this code, while the scope lasts. */
  readonly serve: (code: number, handler: RequestHandlers.RequestHandler) => Effect.Effect<void, never, Scope.Scope>
  readonly connections: Stream.Stream<ConnectionEvent>
  /** A number that changes whenever the connection to this address does. What is known of the server is then forgotten. */
  readonly connectionId?: (address: string) => number | undefined
}

/** A request that changes nothing. Any reply to it, even a denial, shows that a broker is alive, and its version. */
export const probe: Command = CheckFilter.encode({ body: {} })

const toMillis = (timeout: Duration.Input): number =>
  typeof timeout === "number" ? timeout : Duration.toMillis(Duration.fromInputUnsafe(timeout))

// Much work starts again when a connection closes, so a server that takes connections and then drops them would be
// called in a tight loop. After a burst, each address gets one connection in this time.
const reconnectMillis = 100
const reconnectBurst = 20

const make = Effect.gen(function* () {
  const config = yield* ClientConfig
  const events = yield* Effect.acquireRelease(PubSub.sliding<ConnectionEvent>(4096), PubSub.shutdown)
  // It also works by itself, outside a client. Then its defects are only logged.
  const health = Option.getOrElse(yield* Effect.serviceOption(Health.Health), Health.make)
  const { background, report } = yield* Effect.provideService(Supervisor.make("RemotingClient"), Health.Health, health)
  const handlers = RequestHandlers.make(report)
  const current = new Map<string, Connection>()
  const open = new Set<Connection>()
  /** For each address, the time when its recent connections stop counting against the reconnect limit. */
  const earnedAt = new Map<string, number>()
  let closed = false
  let lastId = 0
  yield* Effect.addFinalizer(() => Effect.sync(() => (closed = true)))
  const series = yield* Series.make()
  series.observe(Metrics.connections, () => open.size)

  const release = (connection: Connection): void => {
    const { address } = connection
    if (current.get(address) !== connection) return
    current.delete(address)
    if (open.has(connection)) PubSub.publishUnsafe<ConnectionEvent>(events, { _tag: "Closed", address })
  }

  const owner: ConnectionOwner = {
    background,
    transport: yield* Transport,
    onDefect: (cause) => report("the Transport", cause),
    connectTimeout: config.requestTimeout,
    silenceTimeout: config.silenceTimeout,
    onOpen: (connection) => {
      const now = background.now()
      for (const [address, time] of earnedAt) if (time <= now) earnedAt.delete(address)
      earnedAt.set(connection.address, (earnedAt.get(connection.address) ?? now) + reconnectMillis)
      open.add(connection)
      PubSub.publishUnsafe<ConnectionEvent>(events, { _tag: "Opened", address: connection.address })
    },
    onClose: (connection) => {
      release(connection)
      open.delete(connection)
    },
    onQuiet: (connection) =>
      void background.fork(
        Effect.flatMap(seal(connection.address, probe), (sealed) =>
          connection.send(sealed, FrameFlag.Request, config.silenceTimeout),
        ).pipe(Effect.ignore),
      ),
    onRequest: (connection, frame) =>
      void background.fork(
        Effect.flatMap(handlers.answer(frame, connection.address), (reply) =>
          frame.flag & FrameFlag.Oneway
            ? Effect.void
            : Effect.ignore(connection.send(reply, FrameFlag.Reply, config.requestTimeout, frame.opaque)),
        ),
      ),
  }

  const connectionTo = (address: string): Connection => {
    let connection = current.get(address)
    if (connection === undefined) {
      current.set(address, (connection = new Connection(++lastId, address, owner)))
      // After the first request is queued, so that it gets the true cause if connecting fails at once.
      const created = connection
      const pause = (earnedAt.get(address) ?? 0) - background.now() - reconnectBurst * reconnectMillis
      background.soon(() => (closed ? created.abandon() : background.fork(created.run(pause))))
    }
    return connection
  }

  /** Adds what every request carries, and signs last. */
  const seal = (address: string, command: Command): Effect.Effect<Command, ConnectionError> => {
    const { credentials, namespaceV2: ns } = config
    const whole = ns === "" ? command : { ...command, extFields: { ...command.extFields, nsd: "true", ns } }
    if (credentials === undefined) return Effect.succeed(whole)
    if (!Effect.isEffect(credentials)) return Effect.sync(() => sign(whole, credentials))
    return credentials.pipe(
      Effect.timeout(config.requestTimeout),
      Effect.map((account) => sign(whole, account)),
      Effect.catchCause((cause) => {
        if (!Cause.hasFails(cause)) report("the credentials", cause)
        return new ConnectionError({
          address,
          notSent: true,
          cause: `the credentials did not load: ${summarize(cause)}`,
        })
      }),
    )
  }

  const transmit = (
    address: string,
    command: Command,
    flag: number,
    timeout: number,
    resent: boolean = false,
  ): Effect.Effect<Command, RemotingError> =>
    Effect.flatMap(seal(address, command), (sealed) => {
      if (closed) return new ClientClosedError()
      const connection = connectionTo(address)
      const deadline = background.now() + timeout
      return Effect.flatMap(connection.send(sealed, flag, timeout), (reply) => {
        if (reply.code !== ResponseCode.GoAway || resent) return Effect.succeed(reply)
        // The server is shutting down and did not run the request; a new connection may reach its successor.
        release(connection)
        connection.retire()
        return transmit(address, command, flag, deadline - background.now(), true)
      })
    })

  const request = (
    address: string,
    command: Command,
    flag: number,
    timeout: number,
  ): Effect.Effect<Command, RemotingError> => {
    const { requestHook } = config
    if (requestHook === undefined) return transmit(address, command, flag, timeout)
    return Effect.suspend(() => {
      let notSent = true
      const next = (changed: Command): Effect.Effect<Command, RemotingError> =>
        Effect.suspend(() => {
          notSent = false
          return transmit(address, changed, flag, timeout)
        })
      return Effect.suspend(() => requestHook(address, command, next)).pipe(
        Effect.catchCauseIf(
          (cause) => !Cause.hasFails(cause),
          (cause) => {
            report("the requestHook", cause)
            return new ConnectionError({ address, notSent, cause: `the requestHook threw: ${summarize(cause)}` })
          },
        ),
      )
    })
  }

  const invoke: RemotingClientService["invoke"] = (address, command, { timeout }) =>
    request(address, command, FrameFlag.Request, toMillis(timeout))
  if (config.requestHook === undefined && releasesBytes.has(owner.transport.connect)) releasesBytes.add(invoke)

  return RemotingClient.of({
    invoke,
    oneway: (address, command) => Effect.asVoid(request(address, command, FrameFlag.Oneway, config.requestTimeout)),
    serve: handlers.serve,
    connections: Stream.fromPubSub(events),
    connectionId: (address) => current.get(address)?.id,
  })
})

/** Commands over a Transport: one connection per address, deadlines, signing, and the brokers' own requests. */
export class RemotingClient extends Context.Service<RemotingClient, RemotingClientService>()(
  "effect-rocketmq/RemotingClient",
) {
  /** The real one, on whichever Transport is provided. */
  static readonly layer: Layer.Layer<RemotingClient, never, ClientConfig | Transport> = oncePer(
    [ClientConfig],
    Layer.effect(RemotingClient, make),
  )

  /** A fake from one function. Deadlines still apply. Startup asks code 106, and any success will do. */
  static readonly layerFromHandler = <R = never>(
    handler: (address: string, command: Command) => Effect.Effect<Command, RemotingError, R>,
  ): Layer.Layer<RemotingClient, never, R> =>
    Layer.effect(
      RemotingClient,
      Effect.map(Effect.context<R>(), (context) => {
        const run = (address: string, command: Command): Effect.Effect<Command, RemotingError> =>
          Effect.provide(
            Effect.suspend(() => handler(address, command)),
            context,
          )
        return RemotingClient.of({
          invoke: (address, command, { timeout }) =>
            Effect.timeoutOrElse(run(address, command), {
              duration: timeout,
              orElse: () => new RequestTimeoutError({ address, timeoutMillis: toMillis(timeout) }),
            }),
          oneway: (address, command) => Effect.asVoid(run(address, command)),
          serve: () => Effect.void,
          connections: Stream.never,
        })
      }),
    )
}
