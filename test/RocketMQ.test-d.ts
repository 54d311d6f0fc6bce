import { Context, Effect, Layer } from "effect"
import { expectTypeOf } from "vitest"
import {
  ClientConfig,
  Command,
  type InvalidConfigError,
  type NameServerUnavailableError,
  Namespace,
  QueueSelector,
  RemotingClient,
  RocketMQ,
  RouteCache,
} from "../src/index.ts"

class Vault extends Context.Service<Vault, { readonly prefix: Effect.Effect<string, "sealed"> }>()("Vault") {}
class Script extends Context.Service<Script, { readonly code: number }>()("Script") {}

type StartError = InvalidConfigError | NameServerUnavailableError
const options = { nameServers: "127.0.0.1" }

expectTypeOf(RocketMQ.layer(options)).toEqualTypeOf<Layer.Layer<RocketMQ.Services, StartError>>()
expectTypeOf(RocketMQ.layerConfig).toEqualTypeOf<Layer.Layer<RocketMQ.Services, StartError>>()
expectTypeOf(RocketMQ.layer(options, { QueueSelector: QueueSelector.layerRandom })).toEqualTypeOf<
  Layer.Layer<RocketMQ.Services, StartError>
>()

const names = Layer.effect(
  Namespace,
  Effect.gen(function* () {
    const prefix = (yield* (yield* Vault).prefix) + (yield* ClientConfig).namespace
    return { wrap: (name: string) => prefix + name, unwrap: (name: string) => name.slice(prefix.length) }
  }),
)
const scripted = RemotingClient.layerFromHandler(() => Effect.map(Script, Command.make))

// Errors and outside needs flow into the result; ClientConfig is the client's own.
expectTypeOf(RocketMQ.layer(options, { Namespace: names, RemotingClient: scripted })).toEqualTypeOf<
  Layer.Layer<RocketMQ.Services, StartError | "sealed", Vault | Script>
>()

// A service that is built later cannot be had from the client, so it stays a need.
const tooEarly = Layer.effect(Namespace, Effect.as(RouteCache, { wrap: String, unwrap: String }))
expectTypeOf(RocketMQ.layer(options, { Namespace: tooEarly })).toEqualTypeOf<
  Layer.Layer<RocketMQ.Services, StartError, RouteCache>
>()

// @ts-expect-error: the layer gives another service.
RocketMQ.layer(options, { RouteCache: names })
