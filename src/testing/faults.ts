import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import type { InvalidConfigError } from "../model/errors.ts"
import * as Opt from "../model/options.ts"
import type { Request } from "../protocol/Request.ts"
import * as Link from "./link.ts"
import { type Between, isBetween, type Network } from "./network.ts"
import { type InterceptOptions, Options } from "./server/interceptions.ts"
import type { Server } from "./server/server.ts"
import { named, type Servers } from "./servers.ts"

/** A scripted fault that is in place. */
export interface Interception {
  /** How many requests it has caught. */
  readonly hits: Effect.Effect<number>
  readonly remove: Effect.Effect<void>
}

/** What a test can do to a cluster. Naming a server that it does not have is a defect. */
export interface Faults {
  /** Ends the process: its connections close and it leaves the routes. Its messages and offsets stay. */
  readonly stopBroker: (name: string) => Effect.Effect<void>
  /** `stopBroker` by a loss of power: the last `count` messages of its log, in any topic, are gone. Its offsets stay. */
  readonly cutPower: (name: string, count: number) => Effect.Effect<void>
  /** Suspends the process: it answers nothing, closes nothing, and stays in the routes for two minutes. */
  readonly freezeBroker: (name: string) => Effect.Effect<void>
  /** Starts a stopped broker, or lets a frozen one go on with the requests that it was sent meanwhile. */
  readonly startBroker: (name: string) => Effect.Effect<void>
  /** Deletes a topic and its messages everywhere, by its wire name, as `mqadmin` does. RocketMQ 4 keeps its offsets. */
  readonly deleteTopic: (topic: string) => Effect.Effect<void>
  /** Without a name, these three act on every NameServer. */
  readonly stopNameServer: (name?: string) => Effect.Effect<void>
  readonly freezeNameServer: (name?: string) => Effect.Effect<void>
  /** One that was stopped knows no broker until each next registers, within 30 seconds. */
  readonly startNameServer: (name?: string) => Effect.Effect<void>
  /** Silently holds up all traffic between in-memory clients and servers, until `heal`. */
  readonly partition: (between?: Between) => Effect.Effect<{ readonly heal: Effect.Effect<void> }, InvalidConfigError>
  /** Puts a slow or distant link between in-memory clients and servers, until `heal`. */
  readonly slowLink: (
    options: Link.LinkOptions & Between,
  ) => Effect.Effect<{ readonly heal: Effect.Effect<void> }, InvalidConfigError>
  /** Closes connections from the servers' side. */
  readonly dropConnections: (between?: Between) => Effect.Effect<void, InvalidConfigError>
  /** Delays, loses or refuses requests of one kind. A broker's own requests can be delayed or lost. */
  readonly intercept: <In, Out>(
    request: Request<In, Out>,
    options?: InterceptOptions<NoInfer<In>, NoInfer<Out>>,
  ) => Effect.Effect<Interception, InvalidConfigError>
}

const Parties = Schema.Struct({
  client: Opt.optional(Opt.text),
  server: Opt.optional(Opt.text),
} satisfies Opt.FieldsOf<Between>)

export const makeFaults = ({ all, brokers, nameServers, world }: Servers, network: Network): Faults => {
  const select = <S extends Server>(servers: ReadonlyArray<S>, name?: string): Effect.Effect<ReadonlyArray<S>> =>
    name === undefined ? Effect.succeed(servers) : Effect.orDie(Effect.all([named("server", servers, name)]))
  const each =
    (servers: ReadonlyArray<Server>, act: (server: Server) => void) =>
    (name?: string): Effect.Effect<void> =>
      Effect.map(select(servers, name), (selected) => selected.forEach(act))

  return {
    stopBroker: each(brokers, (broker) => broker.stop()),
    cutPower: (name, count) =>
      Effect.map(select(brokers, name), (selected) => {
        for (const broker of selected) {
          broker.stop()
          broker.store.cutTail(count)
        }
      }),
    freezeBroker: each(brokers, (broker) => broker.freeze()),
    startBroker: each(brokers, (broker) => broker.start()),
    deleteTopic: (topic) =>
      Effect.sync(() => {
        for (const broker of brokers) broker.deleteTopic(topic)
        for (const nameServer of nameServers) nameServer.topics.delete(topic)
      }),
    stopNameServer: each(nameServers, (nameServer) => nameServer.stop()),
    freezeNameServer: each(nameServers, (nameServer) => nameServer.freeze()),
    startNameServer: (name) =>
      Effect.map(select(nameServers, name), (selected) => {
        for (const nameServer of selected) {
          const wasStopped = nameServer.isStopped
          nameServer.start()
          if (wasStopped) continue
          // The registrations that waited in its sockets.
          for (const broker of brokers) if (broker.isActive) nameServer.register(broker, broker.topics)
        }
      }),
    partition: Effect.fnUntraced(function* (given) {
      const between = yield* Opt.check(Parties, given)
      yield* select(all, between.server)
      return { heal: Effect.sync(network.partition(between)) }
    }),
    slowLink: Effect.fnUntraced(function* (given) {
      const options = yield* Opt.check(Schema.Struct({ ...Parties.fields, ...Link.fields }), given)
      yield* select(all, options.server)
      return { heal: Effect.sync(network.shape({ ...options, busyUntil: { up: 0, down: 0 } })) }
    }),
    dropConnections: Effect.fnUntraced(function* (given) {
      const between = yield* Opt.check(Parties, given)
      for (const server of yield* select(all, between.server)) {
        for (const session of server.sessions) if (isBetween(between, session.peer.client, server.name)) session.close()
      }
    }),
    intercept: Effect.fnUntraced(function* (request, given) {
      const options = yield* Opt.check(Options, given)
      yield* select(all, options.server)
      const rule = world.interceptions.add(request, options)
      return {
        hits: Effect.sync(() => rule.hits),
        remove: Effect.sync(() => void world.interceptions.rules.delete(rule)),
      }
    }),
  }
}
