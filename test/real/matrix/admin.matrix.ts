import { it } from "@effect/vitest"
import { Effect, Layer, Stream } from "effect"
import { describe, expect, inject } from "vitest"
import { Admin, Consumer, Producer, RemotingClient, RocketMQ, RouteCache, Subscription } from "../../../src/index.ts"
import { makeCall } from "../../../src/remoting/call.ts"
import { Requests } from "../../../src/testing/index.ts"
import { adminTest, mark, queueOf, sendAll, sendTo, services } from "../../admin/support.ts"
import { buildCli, objects } from "../../cli/support.ts"
import { createTopic, eventually, operator, target, unique, until } from "../../support/target.ts"
import { startCluster } from "../support/index.ts"

const { nameServer, proxy } = inject("target")

const commandLine = Effect.map(
  Effect.acquireRelease(Effect.promise(buildCli), (cli) => Effect.sync(cli.remove)),
  (cli) => (address: string | undefined, line: string) =>
    Effect.promise(() => cli.run([...line.split(" "), "-n", address ?? ""])),
)

describe.runIf(target.isProxy)("through the proxy", () => {
  adminTest("lag is what the brokers say, and doctor passes", (admin) =>
    Effect.gen(function* () {
      const [group, topic, direct] = [unique("g"), yield* createTopic({ queues: 2 }), yield* operator]
      const sent = yield* sendTo(queueOf(topic), "abc")
      const expectSame = Effect.fnUntraced(function* (options: { topic?: string }, lag: number, deadLetters: number) {
        const isRight = (found: { lag: number; deadLetters: number }) =>
          found.lag === lag && found.deadLetters === deadLetters
        const { queues } = yield* eventually(direct.lag(group, options), isRight)
        const found = yield* eventually(admin.lag(group, { ...options, owners: true }), isRight)
        expect(found.queues).toEqual(queues.map((queue) => ({ ...queue, caughtUpTo: undefined })))
      })
      yield* Effect.gen(function* () {
        const consumer = yield* Consumer.make(
          { group, maxAttempts: 1, concurrency: 1 },
          Subscription.make(topic, () => Effect.fail("no")),
        )
        yield* eventually(direct.lag(group, { topic }), ({ deadLetters, lag }) => deadLetters === 3 && lag === 0)
        yield* consumer.pause
        yield* sendTo(queueOf(topic, "broker-b", 1), "de")
        yield* expectSame({ topic }, 2, 3)
        expect(yield* admin.lag(group)).toMatchObject({ lag: 2, deadLetters: 3 })
      }).pipe(Effect.scoped)
      yield* direct.redriveMessage(group, sent[2]?.messageId ?? "")
      yield* expectSame({ topic }, 2, 2)
      expect((yield* Effect.flip(admin.lag(unique("g")))).message).toMatch(/proxy.*Name a topic/)

      const run = yield* commandLine
      expect(objects(yield* run(proxy, `group lag ${group} --topic ${topic} --json`))).toMatchObject([{ lag: 2 }])
      expect(yield* run(proxy, "doctor")).toMatchObject({
        code: 0,
        out: expect.stringMatching(/^ok +proxy .* leads to 2 brokers.*\nok +broker-a .*\nok +broker-b /),
      })
    }),
  )

  adminTest("a queue's offsets can be read, and every other operation names the proxy", (admin) =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 1 })
      const [queue, group] = [queueOf(topic), unique("g")]
      const [sent] = yield* sendTo(queue, "a")
      const time = yield* mark
      yield* sendTo(queue, "b")
      const positions = Effect.all([admin.minOffset(queue), admin.offsetAt(queue, time), admin.maxOffset(queue)])
      yield* eventually(positions, (found) => found.join() === "0,1,2")
      const refused: Record<string, Effect.Effect<unknown, { _tag: string; message: string }>> = {
        brokers: admin.brokers,
        createTopic: admin.createTopic(unique("t")),
        listTopics: admin.listTopics(),
        describeTopic: admin.describeTopic(topic),
        deleteTopic: admin.deleteTopic(topic),
        createGroup: admin.createGroup(group),
        listGroups: admin.listGroups(),
        deleteGroup: admin.deleteGroup(group),
        members: admin.members(group),
        resetOffsets: admin.resetOffsets(group, { topic, to: "latest" }),
        deadLetters: Stream.runDrain(admin.deadLetters(group)),
        redrive: admin.redrive(group),
        redriveMessage: admin.redriveMessage(group, "id"),
        earliestStoreTime: admin.earliestStoreTime(queue),
        messageByOffsetId: admin.messageByOffsetId(sent?.offsetMessageId ?? ""),
        messagesById: admin.messagesById(topic, "id"),
        messagesByKey: admin.messagesByKey(topic, "k"),
        trackMessages: admin.trackMessages(topic, { key: "k" }),
      }
      expect(Object.keys(admin).filter((name) => !(name in refused))).toEqual([
        "checkBrokers",
        "lag",
        "minOffset",
        "maxOffset",
        "offsetAt",
      ])
      for (const operation of Object.values(refused)) {
        const { _tag, message } = yield* Effect.flip(operation)
        expect([_tag, message]).toEqual(["UnsupportedFeatureError", expect.stringMatching(`${proxy}.*It is a proxy`)])
      }
    }),
  )
})

describe.runIf(!target.isProxy)("on the brokers", () => {
  adminTest("dead letters are redriven, and a deleted group leaves no offsets to a new one of its name", (admin) =>
    Effect.gen(function* () {
      const [group, topic] = [unique("g"), yield* createTopic({ queues: 1, brokers: 1 })]
      const sent = yield* sendTo(queueOf(topic), "abc")
      for (const life of [1, 2]) {
        const handled: Array<string> = []
        yield* Effect.gen(function* () {
          const subscription = Subscription.make(topic, ({ attempt, text }) =>
            attempt === 1 ? Effect.fail("no") : Effect.sync(() => void handled.push(text)),
          )
          yield* Consumer.make({ group, maxAttempts: 1, concurrency: 1 }, subscription)
          yield* eventually(admin.lag(group, { topic }), ({ deadLetters, lag }) => deadLetters === 3 && lag === 0)
          yield* admin.redriveMessage(group, sent[life]?.messageId ?? "")
          expect(yield* admin.redrive(group)).toBe(2)
          expect((yield* until(handled, 3)).toSorted()).toEqual(["a", "b", "c"])
        }).pipe(Effect.scoped)
        yield* eventually(admin.members(group), ({ members }) => members.length === 0)
        yield* admin.deleteGroup(group)
      }
      const seen: Array<string> = []
      const subscription = Subscription.make(topic, ({ text }) => Effect.sync(() => void seen.push(text)))
      yield* Consumer.make({ group, from: "latest", ordered: true }, subscription)
      yield* sendTo(queueOf(topic), "d")
      expect(yield* until(seen, 1)).toEqual(["d"])
    }),
  )

  adminTest("an offset id is found on a broker that is listed under a host name", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 1 })
      const [sent] = yield* sendTo(queueOf(topic, "broker-b"), "a")
      const id = sent?.offsetMessageId ?? ""
      // The name is never looked up: it is put back before each request.
      const [routes, remoting] = [yield* RouteCache, yield* RemotingClient]
      const cluster = Effect.map(routes.cluster, (brokers) =>
        brokers.map((broker) => ({
          ...broker,
          addresses: new Map([[0, (broker.master ?? "").replace("127.0.0.1", "mq.test")]]),
        })),
      )
      const invoke: typeof remoting.invoke = (address, ...rest) =>
        remoting.invoke(address.replace("mq.test", "127.0.0.1"), ...rest)
      const named = Layer.merge(
        Layer.succeed(RouteCache, { ...routes, cluster }),
        Layer.succeed(RemotingClient, { ...remoting, invoke }),
      )
      const find = (id: string) =>
        Effect.provide(
          Admin.use((admin) => admin.messageByOffsetId(id)),
          Layer.provide(Admin.layer, named),
        )
      expect(yield* find(id)).toMatchObject({ text: "a", queue: { brokerName: "broker-b" } })
      // The same port and position, from another host.
      expect((yield* Effect.flip(find(`7F000002${id.slice(8)}`)))._tag).toBe("MessageNotFoundError")
    }),
  )
})

it.live.runIf(target.version === "5.5.1" && nameServer !== undefined && !target.isProxy)(
  "a broker with the RocksDB index is searched exactly; doctor names it, and a topic, once they are read-only",
  () =>
    Effect.gen(function* () {
      const brokerConfig = { indexRocksDBEnable: true, indexFileReadEnable: false, indexFileWriteEnable: false }
      const cluster = yield* Effect.acquireRelease(
        Effect.promise(() => startCluster({ version: "5.5.1", brokers: 1, brokerConfig })),
        ({ stop }) => Effect.promise(stop),
      )
      yield* Effect.gen(function* () {
        const [admin, producer, call, topic] = [yield* Admin, yield* Producer, yield* makeCall, "orders"]
        yield* admin.createTopic(topic, { queues: 1 })
        const send = (key: string, length: number) =>
          sendAll(Array.from({ length }, (_, index) => ({ topic, body: `${index}`, keys: [key] })))
        const search = (key: string, options = {}) =>
          Effect.map(
            admin.messagesByKey(topic, key, options),
            ({ messages, truncated }) => `${messages.length}${truncated ? "+" : ""}`,
          )
        const [first] = yield* send("few", 2)
        const from = yield* mark
        yield* send("few", 3)
        const to = yield* mark
        yield* send("few", 1)
        yield* send("many", 70)
        yield* send("a@b", 70)
        // All in one millisecond.
        yield* producer.sendBatch(Array.from({ length: 200 }, () => ({ topic, body: "x", keys: ["dense"] })))
        yield* eventually(search("dense", { limit: 1000 }), (found) => found === "200")
        const ranges = [{}, { from }, { to }, { from, to }, { from: new Date(1) }]
        expect(yield* Effect.forEach(ranges, (range) => search("few", range))).toEqual(["6", "4", "5", "3", "6"])
        expect([yield* search("many"), yield* search("a@b")]).toEqual(["70", "64+"])
        expect((yield* admin.messagesByKey(topic, "many", { limit: 2 })).messages).toMatchObject([
          { text: "68" },
          { text: "69" },
        ])
        expect((yield* admin.messagesById(topic, first?.messageId ?? "")).messages).toHaveLength(1)

        const run = yield* commandLine
        expect((yield* run(cluster.nameServer, "doctor")).code).toBe(0)
        yield* admin.createTopic(topic, { permission: "read" })
        yield* call(cluster.broker("broker-a").address, Requests.UpdateBrokerConfig, {
          body: Buffer.from("brokerPermission=4"),
        })
        yield* eventually(admin.checkBrokers, ([broker]) => broker?.takesWrites === false)
        expect(yield* run(cluster.nameServer, "doctor")).toMatchObject({
          code: 1,
          out: expect.stringMatching(
            /FAIL +broker-a .*it is read-only.*\n.*brokerPermission.*\nFAIL .*read-only topic orders\n/,
          ),
        })
      }).pipe(
        Effect.provide(
          Layer.provideMerge(
            services,
            RocketMQ.layer({ nameServers: cluster.nameServer, requestTimeout: "30 seconds" }),
          ),
        ),
      )
    }),
  600_000,
)
