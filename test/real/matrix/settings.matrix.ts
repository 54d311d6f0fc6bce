/** What operators do to topics, groups and host names. */
import { describe, expect } from "@effect/vitest"
import { Effect } from "effect"
import dns from "node:dns"
import { createServer } from "node:net"
import { inject, vi } from "vitest"
import { Command, Producer, RemotingClient, RocketMQ, RouteCache } from "../../../src/index.ts"
import { captureLogs, member, numbers, send, texts } from "../../consumer/support.ts"
import { range, readAll } from "../../producer/support.ts"
import { behaviour, client, createTopic, eventually, target, unique, until } from "../../support/target.ts"
import { nameServerOf, startCluster } from "../support/index.ts"

const quietly: typeof behaviour = (name, body) => behaviour(name, () => Effect.provide(body(), captureLogs().layer))

const tellBrokers = Effect.fnUntraced(function* (code: number, extFields: Record<string, string>, json?: object) {
  const command = Command.make({ code, extFields, ...(json && { body: Buffer.from(JSON.stringify(json)) }) })
  for (const { master = "" } of yield* (yield* RouteCache).cluster) {
    expect((yield* (yield* RemotingClient).invoke(master, command, { timeout: "20 seconds" })).code).toBe(0)
  }
})

describe.runIf(!target.isProxy).concurrent("an operator", () => {
  quietly("cuts a topic from 8 queues to 2 under a producer, and no send fails", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 8 })
      const producer = yield* Producer.make({ group: unique("shop"), timeout: "30 seconds" })
      const message = (n: number) => ({ topic, body: `${n}`, orderKey: n % 2 === 0 ? `key-${n % 10}` : undefined })
      yield* Effect.forEach(range(20), (n) => producer.send(message(n)))
      yield* Effect.provide(createTopic({ name: topic, queues: 2 }), client())
      const results = yield* Effect.forEach(range(175), (n) => producer.send(message(n + 20)), { concurrency: 25 })
      expect(results.filter(({ queue }) => queue.queueId >= 2)).toEqual([])
      const later = (all: Effect.Success<ReturnType<typeof readAll>>) => all.filter(({ text }) => Number(text) >= 20)
      const all = later(yield* eventually(readAll(topic), (found) => later(found).length >= 175))
      const ofKey = all.filter(({ orderKey }) => orderKey === "key-4").map(({ text }) => Number(text))
      expect([ofKey.length, ofKey]).toEqual([18, ofKey.toSorted((a, b) => a - b)])
    }),
  )

  quietly(
    "makes a topic read-only on one broker, and an ordered send names the permission and when its key moves",
    () =>
      Effect.gen(function* () {
        const topic = yield* createTopic({ queues: 1 })
        const producer = yield* Producer.make({ group: unique("shop") })
        const sent = yield* Effect.forEach(numbers(10), (orderKey) => producer.send({ topic, body: "x", orderKey }))
        const orderKey = `${sent.findIndex(({ queue }) => queue.brokerName === "broker-a")}`
        yield* createTopic({ name: topic, queues: 1, brokers: 1, perm: 4 })
        yield* eventually((yield* RouteCache).refresh(topic), ({ writeQueues }) => writeQueues.length === 1)
        const { message } = yield* Effect.flip(producer.send({ topic, body: "x", orderKey }))
        expect(message).toMatch(/no write permission on broker-a.*order keys move to the other brokers in \d+ s/)
        expect(message).not.toMatch(/brokerIP1|Cannot connect/)
      }),
  )

  const bans = {
    "forbids a group to broadcast": {
      options: { delivery: "broadcast", from: "earliest" },
      remark: "can not consume by broadcast",
      set: (groupName: string, _: string, may: boolean) =>
        tellBrokers(200, {}, { groupName, consumeBroadcastEnable: may }),
    },
    ...(target.is5 && {
      "bans a group from a topic": {
        options: {},
        remark: "is forbidden for topic",
        set: (group: string, topic: string, may: boolean) => tellBrokers(353, { group, topic, readable: `${may}` }),
      },
    }),
  } as const
  for (const [name, { options, remark, set }] of Object.entries(bans)) {
    quietly(`${name}, and it reads nothing until that is lifted`, () =>
      Effect.gen(function* () {
        const [group, topic] = [unique("group"), yield* createTopic({ queues: 2 })]
        yield* send(topic, numbers(4))
        yield* set(group, topic, false)
        const a = yield* member({ ...options, group, topic, client: client() })
        expect((yield* Effect.flip(a.consumer.failure)).message).toContain(remark)
        yield* Effect.sleep(1500)
        expect(a.seen).toEqual([])
        yield* set(group, topic, true)
        expect(texts(yield* until(a.handled, 4)).toSorted()).toEqual(numbers(4))
        yield* eventually(a.problems, ({ length }) => length === 0)
      }),
    )
  }
})

describe.runIf(target.version === "5.5.1" && !target.isProxy)("on 5.5.1", () => {
  quietly("with autoCreateSubscriptionGroup=false, a missing group fails, and reads once it is created", () =>
    Effect.gen(function* () {
      const brokerConfig = { autoCreateSubscriptionGroup: false }
      const cluster = yield* Effect.acquireRelease(
        Effect.promise(() => startCluster({ version: "5.5.1", brokers: 1, brokerConfig })),
        (started) => Effect.promise(started.stop),
      )
      yield* Effect.gen(function* () {
        const topic = yield* createTopic({ queues: 1 })
        yield* send(topic, ["x"])
        const forKind = Effect.fnUntraced(function* (kind: object) {
          const group = unique("group")
          const a = yield* member({ ...kind, group, topic, from: "earliest" })
          const failure = yield* Effect.flip(a.consumer.failure)
          expect(failure).toMatchObject({ _tag: "BrokerError", code: 26 })
          yield* tellBrokers(200, {}, { groupName: group })
          expect(texts(yield* until(a.handled, 1))).toEqual(["x"])
        })
        yield* Effect.forEach([{}, { ordered: true }, { delivery: "pop" }, { delivery: "broadcast" }], forKind, {
          concurrency: 4,
        })
      }).pipe(Effect.scoped, Effect.provide(RocketMQ.layer({ nameServers: cluster.nameServer })))
    }),
  )

  quietly("one host name stands for two NameServers, of which the first hangs, and the second is asked", () =>
    Effect.gen(function* () {
      const [, port] = nameServerOf(inject("target")).split(":")
      const topic = yield* createTopic({ queues: 1 })
      let accepted = 0
      const hanging = createServer((socket) => (accepted++, socket.on("error", () => {}).resume()))
      yield* Effect.promise(() => new Promise<void>((resolve) => hanging.listen(Number(port), "127.0.0.2", resolve)))
      const both = ["127.0.0.2", "127.0.0.1"].map((address) => ({ address, family: 4 }))
      const lookup = vi
        .spyOn(dns, "lookup")
        .mockImplementation(((_: string, __: object, done: (...args: Array<unknown>) => void) =>
          process.nextTick(done, null, both)) as never)
      yield* Effect.addFinalizer(() => Effect.sync(() => (lookup.mockRestore(), hanging.close())))
      const route = yield* Effect.provide(
        RouteCache.use((routes) => routes.get(topic)),
        RocketMQ.layer({ nameServers: `localhost:${port}` }),
      )
      expect([accepted, route.readQueues.length]).toEqual([1, 2])
    }),
  )
})
