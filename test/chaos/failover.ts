/** The master of a replicated broker fails, and another replica takes over. */
import * as Effect from "effect/Effect"
import { RocketMQ, RouteCache } from "../../src/index.ts"
import type { Cluster, Server } from "../real/support/index.ts"
import type { Fault } from "./faults.ts"

/** Waits until the NameServer lists a master other than `not`, with this many replicas in all. */
export const untilMaster = (cluster: Cluster, replicas: number, not?: Server): Promise<Server> =>
  RouteCache.use((routes) => routes.cluster).pipe(
    Effect.flatMap(([broker]) => {
      const master = cluster.brokers.find((server) => server !== not && server.address === broker?.master)
      const isReady = master !== undefined && new Set(broker?.addresses.values()).size >= replicas
      return isReady ? Effect.succeed(master) : Effect.fail("no master yet")
    }),
    Effect.delay(250),
    Effect.eventually,
    Effect.timeout("3 minutes"),
    Effect.provide(
      RocketMQ.layer({ nameServers: cluster.nameServer, requestTimeout: "20 seconds", silenceTimeout: "20 seconds" }),
    ),
    Effect.runPromise,
  )

/** The old master stays down: the others are enough to go on. */
export const failover: Fault = {
  name: "master SIGKILL",
  begin: async ({ cluster, workload }) => {
    // Locks are not replicated, so a new master is like one that has restarted.
    const forgetLocks = () => workload.record({ type: "brokerStart", broker: "broker-a" })
    const master = await untilMaster(cluster, cluster.brokers.length)
    await master.kill()
    forgetLocks()
    await untilMaster(cluster, 1, master)
    return forgetLocks
  },
}
