import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Record from "effect/Record"
import type * as Scope from "effect/Scope"
import { failureListeners, type HandlerFailure } from "../consumer/handling/reports.ts"
import { ClientConfig } from "../model/ClientConfig.ts"
import type { InvalidConfigError } from "../model/errors.ts"
import { RemotingClient } from "../remoting/RemotingClient.ts"
import { Transport, type TransportService } from "../remoting/Transport.ts"
import { type Contents, makeContents } from "./contents.ts"
import { type Faults, makeFaults } from "./faults.ts"
import * as HandlerFailures from "./handlerFailures.ts"
import type { IdleClock } from "./idleClock.ts"
import { listen, type Listening, type ListenOptions } from "./listen.ts"
import { Network } from "./network.ts"
import { checkOptions, type FakeClusterOptions, type Version } from "./options.ts"
import { makeWorld } from "./server/world.ts"
import { startServers } from "./servers.ts"
import { settle, settling } from "./settle.ts"

/** What `FakeCluster` provides. */
export interface FakeClusterService extends Contents, Faults {
  readonly version: Version
  /** The NameServers' addresses, or the proxy's, for clients in memory. */
  readonly nameServers: ReadonlyArray<string>
  /** The masters' names. */
  readonly brokers: ReadonlyArray<string>
  /** Each server's address for clients in memory, by name. */
  readonly addresses: Readonly<Record<string, string>>
  /** Waits until clients have done all that they can do without time passing. */
  readonly settle: Effect.Effect<void>
  /** Serves the same cluster over TCP while the scope lasts, for other processes and other languages. */
  readonly listen: (options?: ListenOptions) => Effect.Effect<Listening, InvalidConfigError, Scope.Scope>
  /** The last 10,000 failed runs of its clients' handlers. */
  readonly failures: Effect.Effect<ReadonlyArray<HandlerFailure>>
  /** Adds one to `failures`. `layerTransport` does so for its client. */
  readonly noteFailure: (failure: HandlerFailure) => void
  /** Connections in memory, for the client with this id. */
  readonly transport: (clientId: string) => TransportService
}

/** Each cluster's clock for routine work. */
export const idleClocks = new WeakMap<FakeClusterService, IdleClock>()

const make = Effect.fnUntraced(function* (
  options?: FakeClusterOptions,
): Effect.fn.Return<FakeClusterService, InvalidConfigError, Scope.Scope> {
  const failures = yield* HandlerFailures.make
  const world = yield* makeWorld(yield* checkOptions(options))
  const servers = yield* Effect.acquireRelease(
    Effect.sync(() => startServers(world)),
    ({ all }) => Effect.sync(() => all.forEach((server) => server.stop())),
  )
  const network = new Network(servers)
  const contents = makeContents(servers, world.settings.namespace)
  for (const [topic, layout] of Object.entries(world.settings.topics)) yield* contents.createTopic(topic, layout)
  const idleClock = world.routine.clock
  const faults = Record.map(
    makeFaults(servers, network) as unknown as Record<string, (...args: Array<unknown>) => Effect.Effect<unknown>>,
    (fault) =>
      (...args: Array<unknown>) =>
        Effect.andThen(Effect.sync(idleClock.keepAwake), fault(...args)),
  ) as unknown as Faults
  const cluster: FakeClusterService = {
    ...contents,
    ...faults,
    caughtUp: (group) => failures.unlessAssertionFails(contents.caughtUp(group)),
    failures: failures.all,
    noteFailure: failures.add,
    version: world.settings.version,
    nameServers: servers.entrances.map(({ address }) => address),
    brokers: servers.masters.map(({ name }) => name),
    addresses: Object.fromEntries(servers.all.map(({ address, name }) => [name, address])),
    settle: settle(world),
    listen: (where = {}) => listen(servers, where),
    transport: (clientId) => network.transport(clientId),
  }
  idleClocks.set(cluster, idleClock)
  return cluster
})

/** NameServers and brokers that speak RocketMQ's protocol. For tests and development: everything is in memory. */
export class FakeCluster extends Context.Service<FakeCluster, FakeClusterService>()("effect-rocketmq/FakeCluster") {
  /** A cluster that lasts as long as the scope. */
  static readonly make: (
    options?: FakeClusterOptions,
  ) => Effect.Effect<FakeClusterService, InvalidConfigError, Scope.Scope> = make

  /** The cluster alone. Under it, moving a TestClock first lets the requests that are under way finish. */
  static readonly layer = (options?: FakeClusterOptions): Layer.Layer<FakeCluster, InvalidConfigError> =>
    Layer.effectContext(
      Effect.gen(function* () {
        const cluster = yield* make(options)
        const clock = settling(yield* Clock.Clock, (move) =>
          Effect.andThen(cluster.settle, idleClocks.get(cluster)?.during(move) ?? move),
        )
        return Context.add(Context.make(FakeCluster, cluster), Clock.Clock, clock)
      }),
    )

  /** A client's connections to the cluster, in memory. */
  static readonly layerTransport: Layer.Layer<Transport, never, FakeCluster | ClientConfig> = Layer.fresh(
    Layer.effect(
      Transport,
      Effect.gen(function* () {
        const [cluster, config] = yield* Effect.all([FakeCluster, ClientConfig])
        failureListeners.set(config, cluster.noteFailure)
        return cluster.transport(config.clientId)
      }),
    ),
  )

  /** The real RemotingClient on `layerTransport`. Each client needs its own. */
  static readonly layerRemoting: Layer.Layer<RemotingClient, never, FakeCluster | ClientConfig> = Layer.fresh(
    Layer.provide(RemotingClient.layer, FakeCluster.layerTransport),
  )
}
