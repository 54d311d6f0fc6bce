import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Schema from "effect/Schema"
import type { HandlerFailure } from "../consumer/handling/reports.ts"
import type { ClientOptions } from "../model/ClientConfig.ts"
import * as Opt from "../model/options.ts"
import * as RocketMQ from "../RocketMQ.ts"
import { oncePer } from "../runtime/layers.ts"
import { FakeCluster, idleClocks } from "./FakeCluster.ts"
import { type FakeClusterOptions, fields } from "./options.ts"

/** The cluster's options, and those of its client. */
export interface Options extends FakeClusterOptions {
  readonly client?: Partial<ClientOptions> | undefined
}

// `RocketMQ.layer` checks the client's own options.
const AllOptions = Schema.Struct({ ...fields, client: Opt.optional(Opt.value("an object", Opt.isPlainObject)) })

/**
 * One more client of the FakeCluster in the context. Closing it waits at most 1 second, unless
 * `shutdownTimeout` says otherwise.
 */
export const layerClient = <O extends RocketMQ.Overrides = Record<never, never>>(
  options: Partial<ClientOptions> = {},
  overrides?: O,
): Layer.Layer<
  RocketMQ.Services,
  RocketMQ.StartError | RocketMQ.OverrideError<O>,
  FakeCluster | RocketMQ.OverrideServices<O>
> =>
  oncePer(
    [FakeCluster],
    Layer.unwrap(
      Effect.map(Effect.all([FakeCluster, Clock.Clock]), ([cluster, clock]) => {
        const client = RocketMQ.layer({ nameServers: cluster.nameServers, shutdownTimeout: "1 second", ...options }, {
          Transport: FakeCluster.layerTransport,
          ...overrides,
        } as unknown as O)
        // A test may give a client a clock of its own.
        const own = idleClocks.get(cluster)?.standsInFor(clock) ?? clock
        return Layer.provide(client, Layer.succeed(Clock.Clock, own)) as typeof client
      }),
    ),
  )

/**
 * RocketMQ's services on a new FakeCluster, and that FakeCluster. It takes the place of `RocketMQ.layer`.
 *
 * @example
 * ```ts
 * import { Layer } from "effect"
 * import { Producer } from "effect-rocketmq"
 * import { TestRocketMQ } from "effect-rocketmq/testing"
 *
 * const Cluster = TestRocketMQ.layer({ topics: { orders: { queues: 4 } } })
 * export const Test = Layer.provideMerge(Producer.layer({ group: "checkout" }), Cluster)
 * ```
 */
export const layer = <O extends RocketMQ.Overrides = Record<never, never>>(
  options: Options = {},
  overrides?: O,
): Layer.Layer<
  RocketMQ.Services | FakeCluster,
  RocketMQ.StartError | RocketMQ.OverrideError<O>,
  Exclude<RocketMQ.OverrideServices<O>, FakeCluster>
> =>
  // Suspended, so that one value used twice is built once.
  Layer.suspend(() =>
    Layer.unwrap(
      Effect.map(Opt.check(AllOptions, options), () => {
        const { client, ...cluster } = options
        const namespace = typeof client?.namespace === "string" ? client.namespace.trim() : undefined
        return Layer.provideMerge(layerClient(client, overrides), FakeCluster.layer({ namespace, ...cluster }))
      }),
    ),
  )

/** Each failed run of a handler so far, oldest first. */
export const failures: Effect.Effect<ReadonlyArray<HandlerFailure>, never, FakeCluster> = Effect.flatMap(
  FakeCluster,
  (cluster) => cluster.failures,
)

export { received, type ReceivedFields } from "./received.ts"
