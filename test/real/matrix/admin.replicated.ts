import { expect, it } from "@effect/vitest"
import { Effect, Layer } from "effect"
import { Admin, RocketMQ, RouteCache } from "../../../src/index.ts"
import { eventually } from "../../support/target.ts"
import { startCluster } from "../support/index.ts"

it.live(
  "deleteTopic is incomplete while a slave acts as master, and done once the master is back",
  () =>
    Effect.gen(function* () {
      const cluster = yield* Effect.acquireRelease(
        Effect.promise(() =>
          startCluster({
            version: "5.5.1",
            brokers: 1,
            slaves: true,
            brokerConfig: { enableSlaveActingMaster: true, slaveReadEnable: true, totalReplicas: 2 },
            nameServerConfig: { supportActingMaster: true },
          }),
        ),
        ({ stop }) => Effect.promise(stop),
      )
      const [master, slave] = [cluster.broker("broker-a"), cluster.slaves[0]?.address]
      yield* Effect.gen(function* () {
        const [admin, routes] = [yield* Admin, yield* RouteCache]
        const untilMaster = (address: string | undefined) =>
          eventually(
            Effect.orElseSucceed(routes.refresh("orders"), () => undefined),
            (route) => route?.brokers.get("broker-a")?.master === address,
            "2 minutes",
          )
        yield* eventually(admin.brokers, ([broker]) => broker?.addresses.size === 2)
        yield* admin.createTopic("orders")
        yield* Effect.promise(() => master.kill())
        yield* untilMaster(slave)

        expect(yield* Effect.flip(admin.deleteTopic("orders"))).toMatchObject({
          _tag: "IncompleteError",
          message: expect.stringContaining("The master of broker-a is down"),
        })
        yield* Effect.promise(() => master.restart())
        yield* untilMaster(master.address)
        yield* admin.deleteTopic("orders")
        expect(yield* admin.listTopics()).not.toContain("orders")
      }).pipe(
        Effect.provide(
          Layer.provideMerge(
            Admin.layer,
            RocketMQ.layer({ nameServers: cluster.nameServer, requestTimeout: "30 seconds" }),
          ),
        ),
      )
    }),
  600_000,
)
