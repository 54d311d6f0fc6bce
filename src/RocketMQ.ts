import * as ConfigProvider from "effect/ConfigProvider"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Schema from "effect/Schema"
import { Heartbeat } from "./cluster/Heartbeat.ts"
import { RouteCache } from "./cluster/RouteCache.ts"
import { RebalanceService } from "./consumer/RebalanceService.ts"
import { ClientConfig, type ClientOptions } from "./model/ClientConfig.ts"
import { optionsFromConfig } from "./model/environment.ts"
import type { InvalidConfigError, NameServerUnavailableError } from "./model/errors.ts"
import { Health, type HealthReport } from "./model/Health.ts"
import * as Opt from "./model/options.ts"
import { Namespace } from "./naming/Namespace.ts"
import { Validators } from "./naming/Validators.ts"
import { MessageTrace } from "./producer/MessageTrace.ts"
import { ProducerRegistry } from "./producer/ProducerRegistry.ts"
import { QueueSelector } from "./producer/QueueSelector.ts"
import { RemotingClient } from "./remoting/RemotingClient.ts"
import { Transport } from "./remoting/Transport.ts"
import { oncePer } from "./runtime/layers.ts"
import { partsOf } from "./runtime/parts.ts"

/** The services that do no I/O. */
export type NamingServices = ClientConfig | Health | Namespace | Validators
/** The services that reach the cluster, and those beneath them. */
export type ClusterServices = NamingServices | Transport | RemotingClient | RouteCache | Heartbeat

/** Each service, and those that are built before it, which a layer in its place may use. */
export interface Graph {
  readonly ClientConfig: [ClientConfig, never]
  readonly Health: [Health, ClientConfig]
  readonly Namespace: [Namespace, ClientConfig | Health]
  readonly Validators: [Validators, ClientConfig | Health | Namespace]
  readonly Transport: [Transport, NamingServices]
  readonly RemotingClient: [RemotingClient, NamingServices | Transport]
  readonly RouteCache: [RouteCache, NamingServices | Transport | RemotingClient]
  readonly Heartbeat: [Heartbeat, Exclude<ClusterServices, Heartbeat>]
  readonly QueueSelector: [QueueSelector, ClusterServices]
  readonly MessageTrace: [MessageTrace, ClusterServices | QueueSelector]
  readonly ProducerRegistry: [ProducerRegistry, ClusterServices]
  readonly RebalanceService: [RebalanceService, ClusterServices]
}

/** Everything that `RocketMQ.layer` provides. */
export type Services = Graph[keyof Graph][0]

/** Layers to use in place of the standard ones, by service name. */
export type Overrides = { readonly [K in keyof Graph]?: Layer.Layer<Graph[K][0], unknown, unknown> }

/** What the layers in `O` can fail with. */
export type OverrideError<O extends Overrides> = {
  [K in keyof O]-?: O[K] extends Layer.Layer<never, infer E, infer _R> ? E : never
}[keyof O]

/** What the layers in `O` need from outside the client. */
export type OverrideServices<O extends Overrides> = {
  [K in keyof O & keyof Graph]: O[K] extends Layer.Layer<never, infer _E, infer R> ? Exclude<R, Graph[K][1]> : never
}[keyof O & keyof Graph]

/** What starting a client can fail with. */
export type StartError = InvalidConfigError | NameServerUnavailableError

/** A layer for each service, which may fail with `E` and need `R` from outside the client. */
type Parts<E, R> = { readonly [K in keyof Graph]: Layer.Layer<Graph[K][0], E, Graph[K][1] | R> }

const withStandard = <E, R>(options: ClientOptions, own: Partial<Parts<E, R>>): Parts<StartError | E, R> => ({
  ClientConfig: own.ClientConfig ?? ClientConfig.layer(options),
  Health: own.Health ?? Health.layer,
  Namespace: own.Namespace ?? Namespace.layer,
  Validators: own.Validators ?? Validators.layer,
  Transport: own.Transport ?? Transport.layer,
  RemotingClient: own.RemotingClient ?? RemotingClient.layer,
  RouteCache: own.RouteCache ?? RouteCache.layer,
  Heartbeat: own.Heartbeat ?? Heartbeat.layer,
  QueueSelector: own.QueueSelector ?? QueueSelector.layer,
  MessageTrace: own.MessageTrace ?? MessageTrace.layer,
  ProducerRegistry: own.ProducerRegistry ?? ProducerRegistry.layer,
  RebalanceService: own.RebalanceService ?? RebalanceService.layer,
})

// Acquired from the last line up, and released from the first line down.
const wire = <E, R>(parts: Parts<E, R>): Layer.Layer<Services, E, R> =>
  parts.RebalanceService.pipe(
    Layer.provideMerge(parts.ProducerRegistry),
    Layer.provideMerge(parts.MessageTrace),
    Layer.provideMerge(parts.QueueSelector),
    Layer.provideMerge(parts.Heartbeat),
    Layer.provideMerge(parts.RouteCache),
    Layer.provideMerge(parts.RemotingClient),
    Layer.provideMerge(parts.Transport),
    Layer.provideMerge(parts.Validators),
    Layer.provideMerge(parts.Namespace),
    Layer.provideMerge(parts.Health),
    Layer.provideMerge(parts.ClientConfig),
  )

const aLayer = Opt.optional(Opt.value("a Layer", Layer.isLayer))
const OverridesSchema = Schema.Struct({
  ClientConfig: aLayer,
  Health: aLayer,
  Namespace: aLayer,
  Validators: aLayer,
  Transport: aLayer,
  RemotingClient: aLayer,
  RouteCache: aLayer,
  Heartbeat: aLayer,
  QueueSelector: aLayer,
  MessageTrace: aLayer,
  ProducerRegistry: aLayer,
  RebalanceService: aLayer,
} satisfies Opt.FieldsOf<Overrides>)

/**
 * One client. Building it checks the options and that a NameServer answers; releasing it leaves no socket, timer or
 * fiber. Any service can be swapped, and that layer's errors and needs show in the result's type.
 *
 * @example
 * ```ts
 * import { Layer } from "effect"
 * import { Producer, RocketMQ } from "effect-rocketmq"
 *
 * const Client = RocketMQ.layer({ nameServers: "127.0.0.1:9876" })
 * export const App = Layer.provideMerge(Producer.layer({ group: "checkout" }), Client)
 * ```
 */
export function layer<O extends Overrides = Record<never, never>>(
  options: ClientOptions,
  overrides?: O,
): Layer.Layer<Services, StartError | OverrideError<O>, OverrideServices<O>>
export function layer<E, R>(
  options: ClientOptions,
  overrides?: Partial<Parts<E, R>>,
): Layer.Layer<Services, StartError | E, R> {
  const checked = Effect.map(Opt.check(OverridesSchema, overrides, "overrides"), () =>
    wire(withStandard(options, overrides ?? {})),
  )
  // Fresh, so that two clients share no service; suspended, so that one client used twice is built once.
  return Layer.suspend(() => Layer.fresh(Layer.unwrap(checked)))
}

/** The options that `layerConfig` reads, to add to or to pass to `layer` with overrides. */
export const config: Effect.Effect<ClientOptions, InvalidConfigError> = optionsFromConfig

/** One client, set up by `ROCKETMQ_NAMESRV_ADDR` and the other `ROCKETMQ_` variables. */
export const layerConfig: Layer.Layer<Services, StartError> = oncePer(
  [ConfigProvider.ConfigProvider],
  Layer.unwrap(Effect.map(config, (options) => layer(options))),
)

/** Whether this client is doing its work and, if not, what is unreachable, stalled or missing. */
export const health: Effect.Effect<HealthReport, never, Health> = Effect.gen(function* () {
  const service = yield* Health
  const { ok, problems } = yield* service.current
  const lost = problems.filter(({ kind }) => kind === "BrokerUnreachable" || kind === "AccessDenied")
  const isReachable = (address: string): boolean => !lost.some(({ subject }) => subject === address)
  const anyCan = (what: "canSend" | "canConsume"): boolean => {
    const answers = [...partsOf(service)].map((part) => part[what]?.(isReachable))
    return answers.includes(true) || !answers.includes(false)
  }
  return { ok, canSend: anyCan("canSend"), canConsume: anyCan("canConsume"), problems }
})

/**
 * Every consumer of this client stops starting handlers, at once and for good. It succeeds when the running ones have
 * ended. Run it before you close many consumers, since a Scope closes them one after another.
 */
export const drain: Effect.Effect<void, never, Health> = Effect.flatMap(Health, (service) => {
  // All stop in this step, before any is waited for.
  const waits = [...partsOf(service)].map((part) => part.drain?.() ?? Effect.void)
  return Effect.all(waits, { discard: true })
})
