import { describe, expect } from "@effect/vitest"
import { Context, Deferred, Effect, Schema, Stream } from "effect"
import { TestClock } from "effect/testing"
import { ClientConfig, Reader, type ReceivedMessage, Topic, RemotingClient } from "../../src/index.ts"
import { ResponseCode } from "../../src/protocol/ResponseCode.ts"
import { type FakeCluster, Requests, TestRocketMQ } from "../../src/testing/index.ts"
import {
  gauge,
  member,
  names,
  numbers,
  onFake,
  onSendBack,
  sendBacks,
  send,
  settle,
  sorted,
  texts,
  toQueue,
} from "./support.ts"

const { group, topic } = names
const committed = (cluster: FakeCluster["Service"]) =>
  Effect.map(cluster.offsets(group), (all) => all.find(({ queue }) => queue.topic === topic)?.committed)
const onTopic = { when: (input: { topic: string }) => input.topic === topic }
/** The instance name decides who comes first in an allocation, and so gets the only queue. */
const client = (instanceName: string) => TestRocketMQ.layerClient({ instanceName })

for (const version of ["4.9.3", "5.5.1"] as const) {
  describe(version, () => {
    onFake(
      "a message that cannot be sent back holds the offset, and is retried here",
      { version },
      function* (cluster) {
        yield* cluster.intercept(Requests.Send, { ...onSendBack, code: 1 })
        const a = yield* member({
          ...names,
          handler: ({ attempt, text }) => (text === "1" && attempt < 5 ? Effect.fail("no") : Effect.void),
        })
        yield* send(topic, numbers(3), toQueue(topic))
        yield* TestClock.adjust("10 seconds")
        expect([yield* committed(cluster), yield* a.problems]).toEqual([1, ["ConsumeFailing"]])
        yield* TestClock.adjust("10 seconds")
        expect([yield* committed(cluster), yield* a.problems]).toEqual([3, []])
      },
    )

    onFake("a send-back that is still in flight holds the offset", { version }, function* (cluster) {
      yield* cluster.intercept(Requests.Send, { ...onSendBack, delay: 2500 })
      yield* member({ ...names, handler: () => Effect.fail("no") })
      yield* send(topic, ["x"])
      yield* TestClock.adjust(2400)
      expect(yield* committed(cluster)).toBe(0)
      yield* TestClock.adjust(200)
      expect(yield* committed(cluster)).toBe(1)
    })

    onFake("a failed offset lookup is retried, never guessed", { version }, function* (cluster) {
      yield* send(topic, numbers(3))
      yield* Effect.flatMap(member(names), ({ close }) => Effect.andThen(cluster.caughtUp(group), close))
      yield* send(topic, ["new"])
      const fault = yield* cluster.intercept(Requests.QueryOffset, { code: 1 })
      const a = yield* member({ ...names, from: "latest" })
      yield* TestClock.adjust("10 seconds")
      yield* fault.remove
      yield* TestClock.adjust("2 seconds")
      expect(texts(a.seen)).toEqual(["new"])
    })

    for (const ordered of [false, true]) {
      const faults: Record<string, (cluster: FakeCluster["Service"]) => Effect.Effect<Effect.Effect<void>, unknown>> = {
        "a broker restart": (cluster) => Effect.as(cluster.stopBroker("broker-a"), cluster.startBroker("broker-a")),
        "a frozen broker": (cluster) => Effect.as(cluster.freezeBroker("broker-a"), cluster.startBroker("broker-a")),
        "a partition": (cluster) => Effect.map(cluster.partition(), ({ heal }) => heal),
        "lost connections": (cluster) => Effect.as(cluster.dropConnections(), Effect.void),
      }
      for (const [name, fault] of Object.entries(faults)) {
        onFake(
          `resumes within five seconds of ${name} (ordered ${ordered})`,
          { version, brokers: 2 },
          function* (cluster) {
            const a = yield* member({ ...names, ordered })
            for (const [round, outage] of [1000, 45_000, 200_000].entries()) {
              yield* settle
              const heal = yield* fault(cluster)
              yield* TestClock.adjust(outage)
              yield* heal
              // A NameServer that dropped the broker hears of it again at its next registration.
              if (outage > 120_000) yield* TestClock.adjust(30_000)
              yield* TestClock.adjust(2500)
              yield* Effect.provide(send(topic, [String(round)], toQueue(topic)), client("sender"))
              yield* TestClock.adjust(2500)
              expect(texts(a.seen)).toEqual(numbers(round + 1))
            }
            yield* TestClock.adjust(5000)
            expect(yield* a.problems).toEqual([])
          },
        )
      }
    }

    onFake("reads from the slave when the master is gone", { version, slaves: true }, function* (cluster) {
      const gate = yield* Deferred.make<void>()
      yield* send(topic, numbers(500), toQueue(topic))
      const a = yield* member({ ...names, handler: () => Deferred.await(gate) })
      yield* settle
      yield* cluster.stopBroker("broker-a")
      yield* Deferred.succeed(gate, undefined)
      yield* TestClock.adjust("5 seconds")
      expect(sorted(texts(a.handled))).toEqual(numbers(500))
    })

    onFake("follows the broker's suggestion to its slave", { version, slaves: true }, function* (cluster) {
      yield* send(topic, numbers(3), toQueue(topic))
      const reply = { nextBeginOffset: 1, minOffset: 0, maxOffset: 3, suggestWhichBrokerId: 1, body: [] }
      yield* cluster.intercept(Requests.Pull, { ...onTopic, times: 1, code: ResponseCode.PullRetryImmediately, reply })
      const onSlave = yield* cluster.intercept(Requests.Pull, { ...onTopic, server: "broker-a-slave" })
      const a = yield* member(names)
      yield* settle
      expect([texts(a.seen), yield* onSlave.hits]).toEqual([["1", "2"], 1])
    })

    onFake("an offset past the end goes to the start, since any message may be new", { version }, function* (cluster) {
      yield* send(topic, numbers(3))
      yield* cluster.createGroup(group)
      const commit = Requests.CommitOffset.encode({ consumerGroup: group, topic, queueId: 0, commitOffset: 2 ** 32 })
      yield* RemotingClient.use(({ invoke }) => invoke(cluster.addresses["broker-a"] ?? "", commit, { timeout: 1000 }))
      const a = yield* member(names)
      yield* settle
      yield* send(topic, ["new"])
      yield* settle
      expect(texts(a.seen)).toEqual([...numbers(3), "new"])
    })

    onFake("a handler that ends after its queue has moved changes nothing", { version }, function* (cluster) {
      const gate = yield* Deferred.make<void>()
      const late = ({ text }: ReceivedMessage) =>
        Effect.andThen(Deferred.await(gate), text === "0" ? Effect.fail("late") : Effect.void)
      yield* send(topic, numbers(2), toQueue(topic))
      const loser = yield* member({ ...names, client: client("b"), handler: late })
      yield* settle
      const winner = yield* member({ ...names, client: client("a") })
      yield* send(topic, ["2"])
      yield* TestClock.adjust("20 seconds")
      expect([texts(winner.handled), loser.queues(), yield* committed(cluster)]).toEqual([numbers(3), [], 3])
      const before = (yield* cluster.requests(Requests.CommitOffset)).length
      yield* Deferred.succeed(gate, undefined)
      yield* TestClock.adjust("2 seconds")
      expect(yield* sendBacks).toEqual([])
      expect(yield* cluster.requests(Requests.CommitOffset)).toHaveLength(before)
      expect([texts(loser.seen), yield* gauge("consumer_buffered_bytes")]).toEqual([["0", "1"], 0])
    })

    onFake(
      "an ordered queue is unlocked only after its handler has ended and is committed",
      { version },
      function* (cluster, logs) {
        const gate = yield* Deferred.make<void>()
        yield* send(topic, numbers(3), toQueue(topic))
        const loser = yield* member({
          ...names,
          ordered: true,
          client: client("b"),
          handler: () => Deferred.await(gate),
        })
        yield* settle
        const winner = yield* member({ ...names, ordered: true, client: client("a") })
        yield* TestClock.adjust("100 seconds")
        expect(logs.filter((line) => line.includes("waits for another member's queue locks"))).toHaveLength(1)
        const fault = yield* cluster.intercept(Requests.CommitOffset, { code: 1 })
        yield* Deferred.succeed(gate, undefined)
        yield* TestClock.adjust("5 seconds")
        expect(winner.seen).toEqual([])
        yield* fault.remove
        yield* TestClock.adjust("3 seconds")
        expect([texts(loser.seen), texts(winner.seen)]).toEqual([["0"], ["1", "2"]])
      },
    )

    onFake(
      "a member that cannot renew its lock interrupts its handler before the lock expires",
      { version },
      function* (cluster) {
        let running = 0
        let most = 0
        const handler = () =>
          Effect.ensuring(
            Effect.andThen(
              Effect.sync(() => (most = Math.max(most, ++running))),
              Effect.sleep("100 seconds"),
            ),
            Effect.sync(() => running--),
          )
        yield* send(topic, ["x"])
        const loser = yield* member({ ...names, ordered: true, client: client("b"), handler })
        yield* settle
        const { clientId } = yield* Effect.provide(Effect.service(ClientConfig), loser.services)
        yield* cluster.intercept(Requests.LockQueues, {
          lose: "request",
          when: ({ body }) => body.clientId === clientId,
        })
        const winner = yield* member({ ...names, ordered: true, client: client("a"), handler })
        yield* TestClock.adjust("170 seconds")
        expect([most, texts(loser.handled), texts(winner.handled)]).toEqual([1, [], ["x"]])
      },
    )

    onFake(
      "a reader outlasts a restart, and fails on a bad body unless it is told what to do",
      { version },
      function* (cluster) {
        const Numbers = Topic.make(topic, Schema.Int)
        const got: Array<unknown> = []
        const onInvalid = (_: unknown, { text }: ReceivedMessage) => Effect.sync(() => got.push(text))
        yield* send(topic, ["1", "oops"], toQueue(topic))
        yield* Effect.forkScoped(
          Stream.runForEach(Reader.stream({ topic: Numbers, onInvalid }), ({ value }) =>
            Effect.sync(() => got.push(value)),
          ),
        )
        yield* settle
        yield* cluster.stopBroker("broker-a")
        yield* TestClock.adjust("20 seconds")
        yield* cluster.startBroker("broker-a")
        yield* cluster.createTopic(topic, { queues: 2 })
        yield* Effect.provide(
          send(topic, ["2", "3"], (body) => toQueue(topic, Number(body) - 2)()),
          client("sender"),
        )
        yield* TestClock.adjust("5 seconds")
        expect(new Set(got)).toEqual(new Set([1, "oops", 2, 3]))
        expect((yield* Effect.flip(Stream.runDrain(Reader.stream({ topic: Numbers, until: "end" }))))._tag).toBe(
          "InvalidMessageError",
        )
      },
    )
  })
}

onFake("a server that closes each connection is not asked again without a pause", {}, function* (cluster) {
  yield* member({ ...names, ordered: true })
  yield* settle
  const locks = yield* cluster.intercept(Requests.LockQueues, { disconnect: true, times: 200 })
  const members = yield* cluster.intercept(Requests.GetMembers, { disconnect: true, times: 200 })
  yield* cluster.dropConnections()
  yield* TestClock.adjust("5 seconds")
  for (const { hits } of [locks, members]) expect(yield* hits).toSatisfy((count: number) => count > 0 && count < 40)
})

onFake("losing a broker warns of no repeats when everything was committed", { brokers: 2 }, function* (cluster, logs) {
  yield* member(names)
  yield* send(topic, ["x"], toQueue(topic))
  yield* cluster.caughtUp(group)
  yield* cluster.stopBroker("broker-a")
  yield* TestClock.adjust("10 seconds")
  expect(logs).toEqual([expect.stringContaining("Broker broker-a is failing")])
})

onFake(
  "a member that misses the broker's notice shares its queues within 20 seconds",
  { topics: { orders: { queues: 2 } } },
  function* (cluster) {
    yield* cluster.intercept(Requests.MembersChanged, { lose: "request" })
    const a = yield* member({ ...names, client: client("a") })
    yield* TestClock.adjust("1 minute")
    yield* member({ ...names, client: client("b") })
    yield* settle
    expect(a.queues()).toHaveLength(2)
    yield* TestClock.adjust("20 seconds")
    expect(a.queues()).toHaveLength(1)
  },
)

onFake("a failed retry is logged with its place in the retry topic", {}, function* (_, logs) {
  yield* member({ ...names, handler: ({ attempt }) => (attempt < 3 ? Effect.fail("no") : Effect.void) })
  yield* send(topic, ["0"])
  yield* TestClock.adjust("11 seconds")
  expect(logs.join()).toMatch(
    /attempt 1 .* of orders \(broker-a, queue 0.*attempt 2 .* of orders \(%RETRY%billing on broker-a/,
  )
})

onFake(
  "a member that is listed twice takes both shares, and warns of another id that is",
  { topics: { orders: { queues: 4 } } },
  function* (cluster, logs) {
    const { clientId } = yield* ClientConfig
    yield* cluster.intercept(Requests.GetMembers, {
      reply: { body: { consumerIdList: ["~java", clientId, "~java", clientId] } },
    })
    const a = yield* member(names)
    yield* TestClock.adjust("1 minute")
    expect(a.queues().map(({ queueId }) => queueId)).toEqual([0, 1])
    expect(logs.filter((line) => /~java.* is listed twice in group billing on orders/.test(line))).toHaveLength(1)
  },
)

onFake(
  "a member that reads a slave goes back to the master as soon as it returns",
  { slaves: true },
  function* (cluster) {
    yield* member(names)
    yield* settle
    yield* cluster.stopBroker("broker-a")
    yield* TestClock.adjust("6 seconds")
    yield* cluster.startBroker("broker-a")
    yield* TestClock.adjust("3 seconds")
    const pulls = (yield* cluster.requests(Requests.Pull)).filter(({ input }) => input.topic === topic)
    expect([...new Set(pulls.map(({ server }) => server))]).toEqual(["broker-a", "broker-a-slave"])
    expect(pulls.at(-1)?.server).toBe("broker-a")
  },
)

onFake(
  "no queue goes unread when one member sees another listed twice",
  { topics: { orders: { queues: 6 } } },
  function* (cluster) {
    const a = yield* member({ ...names, client: client("a") })
    const b = yield* member({ ...names, client: client("b") })
    const [idA, idB] = [a, b].map(({ services }) => Context.get(services, ClientConfig).clientId) as [string, string]
    const reply = { body: { consumerIdList: [idA, idA, idB] } }
    yield* cluster.intercept(Requests.GetMembers, { reply, when: (_, seen) => seen.client === idB })
    yield* TestClock.adjust("21 seconds")
    expect([a, b].map(({ queues }) => queues().map(({ queueId }) => queueId))).toEqual([
      [0, 1, 2],
      [3, 4, 5],
    ])
  },
)

onFake("a member whose first looks at its group fail soon looks again", {}, function* (cluster) {
  yield* member({ ...names, tags: "paid", client: client("a") })
  const fault = yield* cluster.intercept(Requests.GetConsumerConnections, { code: 1 })
  const late = yield* member({ ...names, tags: "refunded", client: client("b") })
  yield* TestClock.adjust("5 seconds")
  yield* fault.remove
  expect(yield* late.problems).not.toContain("GroupMismatch")
  yield* TestClock.adjust("30 seconds")
  expect(yield* late.problems).toContain("GroupMismatch")
})
