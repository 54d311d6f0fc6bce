/** The broker's clockwork and limits, which are too slow or too large to compare with a real one. */
import { expect, it } from "@effect/vitest"
import { Clock, Effect, Fiber, Random } from "effect"
import { TestClock } from "effect/testing"
import { FakeCluster, Requests } from "../../src/testing/index.ts"
import { on, rawClient, texts } from "./support.ts"

it.effect("a long poll sleeps through other tags, and ends at the sweep after its time", () =>
  Effect.gen(function* () {
    const client = yield* rawClient()
    yield* TestClock.adjust(1000)
    const poll = yield* Effect.forkChild(Effect.all([client.pull({ subscription: "A" }), Clock.currentTimeMillis]))
    yield* TestClock.adjust(1000)
    yield* client.send("x", { TAGS: "B" })
    yield* TestClock.adjust("1 minute")
    expect(yield* Fiber.join(poll)).toMatchObject([{ code: 20, nextBeginOffset: 1 }, 20_000])
  }).pipe(on()),
)

it.effect("timed messages arrive in the order of their times, except those recalled", () =>
  Effect.gen(function* () {
    const client = yield* rawClient()
    const times = yield* Random.shuffle(Array.from({ length: 200 }, (_, index) => (index + 1) * 100))
    const sent = yield* Effect.forEach(times, (time) => client.send(`${time}`, { TIMER_DELIVER_MS: `${time}` }))
    for (const { recallHandle = "" } of sent.slice(0, 70)) {
      yield* client.ask("broker-a", Requests.Recall, { topic: "t", recallHandle })
    }
    yield* TestClock.adjust(20_000)
    const stored = yield* (yield* FakeCluster).messages("t")
    const kept = times.slice(70).sort((a, b) => a - b)
    expect(stored.map(({ storedAt, text }) => [Number(text), storedAt.epochMilliseconds])).toEqual(
      kept.map((time) => [time, time]),
    )
    const late = client.ask("broker-a", Requests.Recall, { topic: "t", recallHandle: sent[199]!.recallHandle! })
    expect(yield* Effect.flip(late)).toMatchObject({ code: 604 })
  }).pipe(on(), Random.withSeed(1)),
)

it.effect("a member that sends no heartbeat is dropped after 120 s, however busy it is", () =>
  Effect.gen(function* () {
    const [quiet, other] = [yield* rawClient(), yield* rawClient()]
    yield* quiet.join("quiet")
    yield* TestClock.adjust(119_999)
    yield* other.join("other")
    expect(yield* quiet.members).toEqual(["quiet", "other"])
    yield* TestClock.adjust(1)
    expect(yield* other.members).toEqual(["other"])
    yield* TestClock.adjust("3 minutes")
    expect(yield* (yield* FakeCluster).connections).toBe(0)
  }).pipe(on()),
)

it.effect("a lock outlives its connection, but not 60 s or a restart", () =>
  Effect.gen(function* () {
    const [cluster, client] = [yield* FakeCluster, yield* rawClient()]
    const mqSet = [{ topic: "t", brokerName: "broker-a", queueId: 0 }]
    const lock = (clientId: string) =>
      client
        .ask("broker-a", Requests.LockQueues, { body: { clientId, consumerGroup: "g", mqSet } })
        .pipe(Effect.map(({ body }) => body.lockOKMQSet.length === 1))
    expect(yield* lock("one")).toBe(true)
    yield* cluster.dropConnections()
    yield* TestClock.adjust(60_000)
    expect(yield* lock("two")).toBe(false)
    yield* TestClock.adjust(1)
    expect([yield* lock("two"), yield* lock("one")]).toEqual([true, false])
    yield* Effect.all([cluster.stopBroker("broker-a"), cluster.startBroker("broker-a"), cluster.settle])
    expect(yield* lock("one")).toBe(true)
  }).pipe(on()),
)

it.effect("an open transaction gets 15 passes, of which those in its immunity ask nobody, and is never delivered", () =>
  Effect.gen(function* () {
    const client = yield* rawClient()
    const checks: Array<number> = []
    yield* client.remoting.serve(Requests.CheckTransaction.code, () =>
      Effect.map(Clock.currentTimeMillis, (now) => void checks.push(now / 1000)),
    )
    yield* client.join("one")
    yield* client.send("half", { TRAN_MSG: "true", PGROUP: "p", CHECK_IMMUNITY_TIME_IN_SECONDS: "9" })
    yield* TestClock.adjust("100 seconds")
    expect(checks).toEqual(Array.from({ length: 11 }, (_, index) => 10 + 2 * index))
    expect([yield* texts(), yield* texts("TRANS_CHECK_MAX_TIME_TOPIC")]).toEqual([[], ["half"]])
  }).pipe(on({ transactionCheckInterval: 2000 })),
)

it.effect("past maxBytes the oldest messages go, and a pull for them is moved on", () =>
  Effect.gen(function* () {
    const client = yield* rawClient()
    for (const letter of "abcde") yield* client.send(letter.repeat(10_000))
    expect((yield* texts()).map((text) => text[0])).toEqual(["c", "d", "e"])
    expect(yield* client.pull()).toMatchObject({ code: 21, nextBeginOffset: 2, minOffset: 2, maxOffset: 5 })
  }).pipe(on({ maxBytes: 35_000 })),
)

it.effect("far behind the log's end, pulls are small and sent to the slave, and a new group has no offset", () =>
  Effect.gen(function* () {
    const client = yield* rawClient()
    for (let count = 0; count < 20; count++) yield* client.send("x")
    expect(yield* client.pull()).toMatchObject({ nextBeginOffset: 8, suggestWhichBrokerId: 1 })
    expect(yield* client.pull({ queueOffset: 19 }, "broker-a-slave")).toMatchObject({
      code: 0,
      suggestWhichBrokerId: 0,
    })
    const query = client.ask("broker-a", Requests.QueryOffset, { consumerGroup: "g", topic: "t", queueId: 0 })
    expect(yield* Effect.flip(query)).toMatchObject({ code: 22 })
  }).pipe(on({ slaves: true, pageCacheBytes: 500 })),
)

it.effect("with creation and SQL switched off, each is refused", () =>
  Effect.gen(function* () {
    const [cluster, client] = [yield* FakeCluster, yield* rawClient()]
    expect(yield* Effect.flip(client.send("x", {}, { topic: "new" }))).toMatchObject({ code: 17 })
    expect(yield* Effect.flip(client.pull())).toMatchObject({ code: 26 })
    yield* cluster.createGroup("g")
    expect(yield* Effect.flip(client.pull({ expressionType: "SQL92", subscription: "a > 1" }))).toMatchObject({
      code: 1,
    })
  }).pipe(on({ autoCreateTopics: false, autoCreateGroups: false, sqlFilters: false })),
)

it.effect.each(["s LIKE 'a%'", "NOT s = 'b'", "a = b", "n", "", `${"(".repeat(99)}a = 1${")".repeat(99)}`])(
  "SQL outside the subset is refused in plain words: %j",
  (subString) =>
    Effect.gen(function* () {
      const subscriptionData = {
        topic: "t",
        expressionType: "SQL92",
        subString,
        subVersion: 1,
        tagsSet: [],
        codeSet: [],
      }
      const error = yield* Effect.flip(
        (yield* rawClient()).ask("broker-a", Requests.CheckFilter, { body: { subscriptionData } }),
      )
      expect(error).toMatchObject({ code: 23, remark: expect.stringContaining("the fake cluster cannot run") })
    }).pipe(on()),
)
