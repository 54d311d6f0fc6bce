import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { TestClock } from "effect/testing"
import { Heartbeat, RocketMQ, RouteCache } from "../../src/index.ts"
import { FakeCluster, Requests, TestRocketMQ } from "../../src/testing/index.ts"

const test = <E>(name: string, body: (parts: Effect.Success<typeof setUp>) => Effect.Effect<unknown, E>) =>
  it.effect(name, () =>
    Effect.flatMap(setUp, body).pipe(
      Effect.scoped,
      Effect.provide(TestRocketMQ.layer({ brokers: 2, topics: { t: {} } })),
    ),
  )

const setUp = Effect.gen(function* () {
  const cluster = yield* FakeCluster
  const heartbeat = yield* Heartbeat
  const context = yield* Effect.context<RocketMQ.Services>()
  const join = (name: string) => heartbeat.register({ role: "producer", name })
  let seen = 0
  /** The heartbeats since the last look. */
  const beats = Effect.gen(function* () {
    yield* cluster.settle
    const fresh = (yield* cluster.requests(Requests.Heartbeat)).slice(seen)
    seen += fresh.length
    return fresh
      .map(({ input, server }) => `${server} ${input.body.producerDataSet.map((group) => group.groupName).join()}`)
      .toSorted()
  })
  const problems = Effect.map(Effect.provide(RocketMQ.health, context), (report) => report.problems)
  yield* join("g")
  yield* RouteCache.use((routes) => routes.get("t"))
  expect(yield* beats).toEqual(["broker-a g", "broker-b g"])
  return { beats, cluster, heartbeat, join, problems }
})

test("every broker of a route is told again every 30 seconds", ({ beats }) =>
  Effect.gen(function* () {
    yield* TestClock.adjust(29_999)
    expect(yield* beats).toEqual([])
    yield* TestClock.adjust(1)
    expect(yield* beats).toEqual(["broker-a g", "broker-b g"])
  }))

test("a broker is told at once after a reconnect, and health stays good", ({ beats, cluster, problems }) =>
  Effect.gen(function* () {
    yield* cluster.dropConnections({ server: "broker-b" })
    expect([yield* beats, yield* problems]).toEqual([["broker-b g"], []])
  }))

test("a group is announced when it opens and unregistered when it closes", ({ beats, cluster, join }) =>
  Effect.gen(function* () {
    expect(yield* Effect.scoped(Effect.andThen(join("h"), beats))).toEqual(["broker-a g,h", "broker-b g,h"])
    expect(yield* beats).toEqual(["broker-a g", "broker-b g"])
    expect((yield* cluster.requests(Requests.Unregister)).map(({ input }) => input.producerGroup)).toEqual(["h", "h"])
  }))

test("a group cannot be open twice, but can be opened again", ({ join }) =>
  Effect.gen(function* () {
    expect((yield* Effect.flip(Effect.scoped(join("g"))))._tag).toBe("DuplicateGroupError")
    yield* Effect.replicateEffect(Effect.scoped(join("h")), 2)
  }))

test("ensure tells only a broker that does not know, unless asked to", ({ beats, cluster, heartbeat }) =>
  Effect.gen(function* () {
    yield* heartbeat.ensure(cluster.addresses["broker-a"]!)
    yield* heartbeat.ensure(cluster.addresses["broker-b"]!, { again: true })
    expect(yield* beats).toEqual(["broker-b g"])
  }))

test("a frozen broker delays no other, and fails health until it is back", ({ beats, cluster, join, problems }) =>
  Effect.gen(function* () {
    yield* cluster.freezeBroker("broker-a")
    yield* Effect.gen(function* () {
      yield* join("h")
      expect(yield* beats).toEqual(["broker-b g,h"])
      yield* TestClock.adjust("10 seconds")
      expect(yield* problems).toMatchObject([
        { kind: "BrokerUnreachable", message: expect.stringContaining("broker-a") },
      ])
      yield* cluster.startBroker("broker-a")
      yield* TestClock.adjust("5 seconds")
      expect(yield* problems).toEqual([])
    }).pipe(Effect.scoped)
  }))

test("a stopped broker is told within two seconds of its return", ({ beats, cluster, problems }) =>
  Effect.gen(function* () {
    yield* cluster.stopBroker("broker-a")
    yield* TestClock.adjust("20 seconds")
    expect(yield* problems).toMatchObject([{ kind: "BrokerUnreachable" }])
    yield* cluster.startBroker("broker-a")
    yield* TestClock.adjust("2 seconds")
    expect([yield* beats, yield* problems]).toEqual([["broker-a g"], []])
  }))

test("a broker that stays out of the routes stops counting after two minutes", ({ cluster, problems }) =>
  Effect.gen(function* () {
    yield* cluster.stopBroker("broker-a")
    yield* TestClock.adjust("115 seconds")
    expect(yield* problems).toHaveLength(1)
    yield* TestClock.adjust("10 seconds")
    expect(yield* problems).toEqual([])
  }))

test("a group that the broker denies does not silence the others once it has closed", ({
  beats,
  cluster,
  join,
  problems,
}) =>
  Effect.gen(function* () {
    yield* cluster.intercept(Requests.Heartbeat, { code: 16, when: ({ body }) => body.producerDataSet.length > 1 })
    yield* cluster.intercept(Requests.Unregister, { code: 16 })
    yield* Effect.gen(function* () {
      yield* join("denied")
      yield* TestClock.adjust("1 second")
      expect(yield* problems).toMatchObject([{ kind: "AccessDenied" }, { kind: "AccessDenied" }])
      yield* beats
    }).pipe(Effect.scoped)
    yield* TestClock.adjust("2 seconds")
    expect([yield* beats, yield* problems]).toEqual([["broker-a g", "broker-b g"], []])
  }))
