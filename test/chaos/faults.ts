import * as Effect from "effect/Effect"
import { mastersOf } from "../../src/cluster/Route.ts"
import { RocketMQ, RouteCache } from "../../src/index.ts"
import type { Cluster } from "../real/support/index.ts"
import { topic, type Workload } from "../simulation/Workload.ts"
import type { Condition, Relays } from "./Relay.ts"

export interface Stage {
  /** Of its two masters, only `broker-a` has a slave. */
  readonly cluster: Cluster
  readonly relays: Relays
  readonly workload: Workload
}

export interface Fault {
  readonly name: string
  /** Clients learn of it from their routes or a long poll, so the time to resume is not judged. */
  readonly isOperators?: boolean
  /** The topic whose messages it destroys. */
  readonly deletes?: string
  /** Gives what heals it, which resolves once the cluster serves again. */
  readonly begin: (stage: Stage) => Promise<() => unknown>
}

const restart = (name: string, broker: string, end: "kill" | "shutdown", newPort = false): Fault => ({
  name,
  begin: async ({ cluster, workload }) => {
    const server = cluster.broker(broker)
    await server[end]()
    return async () => {
      // It serves a moment before it says so.
      workload.record({ type: "brokerStart", broker })
      await server.restart({ newPort })
      workload.record({ type: "brokerStart", broker })
    }
  },
})

const freezeBroker: Fault = {
  name: "broker SIGSTOP",
  begin: async ({ cluster, workload }) => {
    const server = workload.dice.pick(cluster.brokers)
    server.freeze()
    return server.thaw
  },
}

// Just after it wakes, a NameServer can drop a broker that hung up on it meanwhile, until that broker next registers.
const untilRouted = ({ brokers, nameServer }: Cluster) =>
  RouteCache.use((routes) => routes.refresh(topic)).pipe(
    Effect.map((route) => mastersOf(route).length === brokers.length),
    Effect.orElseSucceed(() => false),
    Effect.delay(250),
    Effect.repeat({ until: (isRouted) => isRouted }),
    Effect.timeout(30_000),
    Effect.provide(RocketMQ.layer({ nameServers: nameServer })),
    Effect.runPromise,
  )

const freezeNameServer: Fault = {
  name: "NameServer SIGSTOP",
  begin: async ({ cluster }) => {
    const server = cluster.nameServers[0]!
    server.freeze()
    return () => {
      server.thaw()
      return untilRouted(cluster)
    }
  },
}

const killNameServer: Fault = {
  name: "NameServer SIGKILL",
  begin: async ({ cluster }) => {
    const server = cluster.nameServers[0]!
    await server.kill()
    return async () => {
      await server.restart()
      // A broker that came before the NameServer said it was ready cannot be seen here, so this wait has an end.
      const registered = cluster.brokers.map(({ port }) =>
        server.untilPrinted(new RegExp(`new broker registered.*:${port}\\b`)),
      )
      await Promise.race([Promise.all(registered), new Promise((resolve) => setTimeout(resolve, 15_000).unref())])
    }
  },
}

const network = (name: string, condition: Condition): Fault => ({
  name,
  begin: async ({ cluster, relays, workload }) => {
    const { brokers, nameServers, slaves } = cluster
    const servers = workload.dice.pick([[brokers[0]!], [brokers[1]!], [...brokers, ...slaves, ...nameServers]])
    const chosen = await Promise.all(servers.map(({ port }) => relays.to(port)))
    for (const relay of chosen) relay.set(condition)
    return () => chosen.forEach((relay) => relay.set("clear"))
  },
})

const killBroker = restart("broker SIGKILL", "broker-b", "kill")

/** They take turns, so that even a short round has some of each sort. */
export const chaosFaults: ReadonlyArray<Fault> = [
  network("traffic swallowed", "swallow"),
  restart("master SIGKILL, slave alive", "broker-a", "kill"),
  freezeBroker,
  network("connections reset", "reset"),
  restart("broker back on a new port", "broker-b", "kill", true),
  freezeNameServer,
  network("traffic stalled", "stall"),
  killNameServer,
  killBroker,
]

export const soakFaults: ReadonlyArray<Fault> = [killBroker, restart("broker SIGTERM", "broker-a", "shutdown")]
