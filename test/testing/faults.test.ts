import { describe, expect, it } from "@effect/vitest"
import { Cause, Clock, Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { FakeCluster, Requests } from "../../src/testing/index.ts"
import { on, rawClient, texts } from "./support.ts"

/** How an effect ends while that much time passes, and after how long. */
const outcome = Effect.fnUntraced(function* (effect: Effect.Effect<{ code: number }, { _tag: string }>, millis = 5000) {
  const start = yield* Clock.currentTimeMillis
  const ended = Effect.match(effect, { onSuccess: ({ code }) => code, onFailure: ({ _tag }) => _tag })
  const fiber = yield* Effect.forkChild(Effect.all([ended, Effect.map(Clock.currentTimeMillis, (now) => now - start)]))
  yield* TestClock.adjust(millis)
  return yield* Fiber.join(fiber)
})

describe("routes", () => {
  it.effect("lose a stopped broker at once, but keep its slave, and its messages survive", () =>
    Effect.gen(function* () {
      const [cluster, client] = [yield* FakeCluster, yield* rawClient()]
      yield* client.send("kept")
      yield* cluster.stopBroker("broker-a")
      expect(yield* client.route()).toEqual(["broker-a/1"])
      expect(yield* outcome(client.send("refused"))).toEqual(["ConnectionError", 0])
      expect((yield* client.pull({}, "broker-a-slave")).body).toHaveLength(1)
      yield* cluster.stopBroker("broker-a-slave")
      expect(yield* client.route()).toEqual([])
      yield* cluster.startBroker("broker-a")
      expect(yield* client.route()).toEqual(["broker-a/0"])
      expect((yield* client.send("next")).queueOffset).toBe(1)
    }).pipe(on({ slaves: true })),
  )

  for (const [version, scan] of [
    ["4.9.3", 10_000],
    ["5.5.1", 5000],
  ] as const) {
    it.effect(`of ${version} keep a frozen broker until the scan after 120 s`, () =>
      Effect.gen(function* () {
        const [cluster, client] = [yield* FakeCluster, yield* rawClient()]
        yield* cluster.freezeBroker("broker-a")
        yield* TestClock.adjust(120_000 + scan - 1)
        expect(yield* client.route()).toEqual(["broker-a/0", "broker-b/0"])
        yield* TestClock.adjust(1)
        expect(yield* client.route()).toEqual(["broker-b/0"])
        yield* cluster.startBroker("broker-a")
        expect(yield* client.route()).toHaveLength(2)
      }).pipe(on({ version, brokers: 2 })),
    )
  }

  it.effect("are empty on a restarted NameServer alone, until the next registration", () =>
    Effect.gen(function* () {
      const [cluster, client] = [yield* FakeCluster, yield* rawClient()]
      yield* cluster.stopNameServer("nameserver-a")
      yield* cluster.startNameServer("nameserver-a")
      yield* TestClock.adjust(29_999)
      expect([yield* client.route(), yield* client.route("nameserver-b")]).toEqual([[], ["broker-a/0"]])
      yield* TestClock.adjust(1)
      expect(yield* client.route()).toEqual(["broker-a/0"])
    }).pipe(on({ nameServers: 2 })),
  )
})

it.effect("a frozen broker runs what it was sent, and its timers, only once it goes on", () =>
  Effect.gen(function* () {
    const [cluster, client] = [yield* FakeCluster, yield* rawClient()]
    yield* client.send("delayed", { DELAY: "1" })
    yield* cluster.freezeBroker("broker-a")
    expect(yield* outcome(client.send("late"))).toEqual(["RequestTimeoutError", 3000])
    expect(yield* texts()).toEqual([])
    yield* cluster.startBroker("broker-a")
    expect(yield* texts()).toEqual(["late", "delayed"])
  }).pipe(on()),
)

it.effect("a partition holds up one client in silence, and delivers on healing", () =>
  Effect.gen(function* () {
    const cluster = yield* FakeCluster
    const [cut, other] = [yield* rawClient({ instanceName: "cut" }), yield* rawClient()]
    const poll = yield* Effect.forkChild(cut.pull())
    yield* cluster.settle
    const { heal } = yield* cluster.partition({ client: "cut" })
    expect(yield* outcome(cut.send("held"))).toEqual(["RequestTimeoutError", 3000])
    expect((yield* outcome(cut.ask("nameserver-a", Requests.GetClusterInfo, {})))[1]).toBe(3000)
    yield* other.send("through")
    yield* cluster.settle
    expect([yield* texts(), poll.pollUnsafe()]).toEqual([["through"], undefined])
    yield* heal
    expect((yield* Fiber.join(poll)).body).toHaveLength(1)
    expect(yield* texts()).toEqual(["through", "held"])
  }).pipe(on()),
)

it.effect("a dropped connection fails its requests and ends its membership", () =>
  Effect.gen(function* () {
    const cluster = yield* FakeCluster
    const [dropped, other] = [yield* rawClient({ instanceName: "one" }), yield* rawClient()]
    yield* Effect.all([dropped.join("one"), other.join("two")])
    const poll = yield* Effect.forkChild(Effect.flip(dropped.pull()))
    yield* cluster.settle
    yield* cluster.dropConnections({ client: "one" })
    expect([(yield* Fiber.join(poll))._tag, yield* other.members]).toEqual(["ConnectionError", ["two"]])
  }).pipe(on()),
)

describe("intercept", () => {
  for (const [options, expected, stored] of [
    [{}, [0, 0], 1],
    [{ delay: 700 }, [0, 700], 1],
    [{ delayReply: 4000 }, ["RequestTimeoutError", 3000], 1],
    [{ lose: "request" }, ["RequestTimeoutError", 3000], 0],
    [{ lose: "reply" }, ["RequestTimeoutError", 3000], 1],
    [{ disconnect: true }, ["ConnectionError", 0], 1],
    [{ disconnect: true, lose: "request" }, ["ConnectionError", 0], 0],
    [{ code: 2 }, ["BrokerError", 0], 0],
    [{ code: 10 }, [10, 0], 1],
    [{ reply: { msgId: "", queueId: 0, queueOffset: 9 } }, [0, 0], 0],
  ] as const) {
    it.effect(`with ${JSON.stringify(options)}, once`, () =>
      Effect.gen(function* () {
        const [cluster, client] = [yield* FakeCluster, yield* rawClient()]
        const { hits } = yield* cluster.intercept(Requests.Send, { ...options, times: 1 })
        expect(yield* outcome(client.send("caught"))).toEqual(expected)
        expect(yield* texts()).toHaveLength(stored)
        expect([yield* outcome(client.send("free")), yield* hits]).toEqual([[0, 0], 1])
      }).pipe(on()),
    )
  }

  it.effect("chooses by server and input, until it is removed", () =>
    Effect.gen(function* () {
      const [cluster, client] = [yield* FakeCluster, yield* rawClient()]
      yield* cluster.intercept(Requests.Send, { server: "broker-b", code: 1 })
      const { remove } = yield* cluster.intercept(Requests.Send, {
        when: ({ flag }) => flag === 1,
        code: 14,
        remark: "full",
      })
      yield* client.send("a")
      for (const _ of [1, 2])
        expect(yield* Effect.flip(client.send("b", {}, { flag: 1 }))).toMatchObject({ code: 14, remark: "full" })
      yield* remove
      yield* client.send("c", {}, { flag: 1 })
      expect(yield* texts()).toEqual(["a", "c"])
      expect((yield* cluster.requests(Requests.Send)).map(({ input }) => input.flag)).toEqual([0, 1, 1, 1])
    }).pipe(on({ brokers: 2 })),
  )

  it.effect("refuses the request if its test throws, and says so", () =>
    Effect.gen(function* () {
      yield* (yield* FakeCluster).intercept(Requests.Send, { when: ({ body }) => JSON.parse(body.toString()) })
      const error = yield* Effect.flip((yield* rawClient()).send("not JSON"))
      expect(error.message).toContain("the `when` of an interception threw")
    }).pipe(on()),
  )

  it.effect("loses a broker's own request", () =>
    Effect.gen(function* () {
      const [cluster, client] = [yield* FakeCluster, yield* rawClient()]
      let notices = 0
      yield* client.remoting.serve(Requests.MembersChanged.code, () =>
        Effect.as(
          Effect.sync(() => notices++),
          undefined,
        ),
      )
      yield* cluster.intercept(Requests.MembersChanged, { lose: "request", times: 1 })
      yield* client.join("one")
      yield* (yield* rawClient()).join("two")
      yield* cluster.settle
      expect(notices).toBe(1)
    }).pipe(on()),
  )
})

it.effect("naming a server that is not there says which are", () =>
  Effect.gen(function* () {
    const cause = yield* Effect.flip(Effect.sandbox((yield* FakeCluster).stopBroker("broker-b")))
    expect(Cause.pretty(cause)).toContain('there is no "broker-b"; choose from broker-a')
  }).pipe(on()),
)
