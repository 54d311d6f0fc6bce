import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import * as Features from "../../src/cluster/features.ts"
import { Admin, Command } from "../../src/index.ts"
import { FakeCluster, Requests, TestRocketMQ } from "../../src/testing/index.ts"

it.effect("a server is asked once on each connection, and its refusals last as long", () =>
  Effect.gen(function* () {
    const [cluster, features] = [yield* FakeCluster, yield* Features.make]
    const address = cluster.addresses["broker-a"]!
    expect(yield* features.has(address, "queueStartTime")).toBe(true)
    features.refused(address, "queueStartTime")
    expect(yield* (yield* Features.make).has(address, "queueStartTime")).toBe(false)
    expect(yield* features.has(address, "pop")).toBe(true)
    expect(yield* cluster.requests(Requests.CheckFilter)).toHaveLength(1)
    yield* cluster.stopBroker("broker-a")
    yield* cluster.settle
    yield* cluster.startBroker("broker-a")
    expect(yield* features.has(address, "queueStartTime")).toBe(true)
    expect(yield* cluster.requests(Requests.CheckFilter)).toHaveLength(2)
  }).pipe(Effect.provide(TestRocketMQ.layer())),
)

it.effect("Admin tells a NameServer from a proxy by a request that RocketMQ 4's NameServer answers", () =>
  Effect.gen(function* () {
    const cluster = yield* FakeCluster
    yield* cluster.intercept(Requests.CheckFilter, { server: "nameserver-a", lose: "request" })
    expect(yield* (yield* Admin).listTopics()).toEqual(["orders"])
  }).pipe(
    Effect.provide(Admin.layer),
    Effect.provide(TestRocketMQ.layer({ version: "4.9.3", topics: { orders: {} } })),
  ),
)

it("the error names the release that is needed, or the proxy", () => {
  const old = Features.serverOf(Command.make({ code: 0, version: 293 }))
  const proxy = Features.serverOf(Command.make({ code: 0, version: 0, extFields: { MSG_REGION: "" } }))
  expect([old, proxy]).toMatchObject([
    { isProxy: false, majorVersion: 4 },
    { isProxy: true, majorVersion: 5 },
  ])
  expect(Features.unsupported("a:1", "requestReply", old).message).toContain("RocketMQ 4.6.0 or later")
  expect(Features.unsupported("a:1", "pop", proxy).message).toMatch(/It is a proxy.*or use delivery: "cluster"/)
})
