/** What operators do to a whole broker, so on real servers these have a cluster of their own, and run one by one. */
import { expect, it } from "@effect/vitest"
import { Effect, Layer, type Scope } from "effect"
import { afterAll } from "vitest"
import { Admin, RocketMQ, RouteCache } from "../../src/index.ts"
import { makeCall } from "../../src/remoting/call.ts"
import { Requests } from "../../src/testing/index.ts"
import { member, send } from "../consumer/support.ts"
import { readAll } from "../producer/support.ts"
import { startCluster } from "../real/support/index.ts"
import { client, createTopic, eventually, likeReal, target, unique, until } from "../support/target.ts"

const cluster = target.real ? await startCluster({ version: target.version }) : undefined
afterAll(() => cluster?.stop())

const test = <E>(name: string, body: () => Effect.Effect<unknown, E, RocketMQ.Services | Admin | Scope.Scope>) =>
  it.live(name, () =>
    Effect.scoped(body()).pipe(
      Effect.provide(Admin.layer),
      Effect.provide(
        cluster ? RocketMQ.layer({ nameServers: cluster.nameServer }) : Layer.provideMerge(client(), likeReal),
      ),
    ),
  )

const masters = RouteCache.use(({ cluster }) => Effect.map(cluster, (all) => all.map(({ master = "" }) => master)))

test("createTopic during a drain keeps the settings that it is not given, and gives them to a second broker", () =>
  Effect.gen(function* () {
    const [call, routes, [a = "", b = ""], topic] = [
      yield* makeCall,
      yield* RouteCache,
      yield* masters,
      unique("topic"),
    ]
    const own = {
      readQueueNums: 2,
      writeQueueNums: 2,
      perm: 6,
      order: target.version >= "5.1", // Older ones ignore it here, or clear it when they next register.
      topicSysFlag: 1,
      topicFilterType: "MULTI_TAG",
    }
    const is5 = target.is5
    const attributes = is5 ? "+message.type=FIFO" : undefined
    yield* call(a, Requests.CreateTopic, { ...own, topic, defaultTopic: "TBW102", attributes }, 20_000)
    const permit = (permission: number) =>
      call(a, Requests.UpdateBrokerConfig, { body: Buffer.from(`brokerPermission=${permission}`) }, 20_000)
    const route = Effect.orElseSucceed(routes.refresh(topic), () => undefined)
    yield* permit(4)
    yield* eventually(route, (found) => found?.writeQueues.length === 0)
    yield* Effect.ensuring((yield* Admin).createTopic(topic, { queues: 3 }), Effect.orDie(permit(6)))
    for (const address of [a, b]) {
      expect((yield* call(address, Requests.GetAllTopicConfigs, {})).body.topicConfigTable[topic]).toMatchObject({
        ...own,
        readQueueNums: 3,
        writeQueueNums: 3,
        ...(is5 && { attributes: { "message.type": "FIFO" } }),
      })
    }
  }))

test("a write-only topic is an error for a reader and a problem for a consumer, until it is readable", () =>
  Effect.gen(function* () {
    const topic = yield* createTopic({ queues: 1 })
    yield* send(topic, ["x"])
    yield* (yield* Admin).createTopic(topic, { permission: "write" })
    expect((yield* Effect.flip(readAll(topic))).message).toContain("no read permission on broker-a")
    const a = yield* member({ group: unique("group"), topic })
    const { problems } = yield* eventually(RocketMQ.health, ({ ok }) => !ok)
    expect(problems).toMatchObject([{ kind: "ConsumeFailing", message: expect.stringContaining("read permission") }])
    yield* (yield* Admin).createTopic(topic, { permission: "read-write" })
    yield* until(a.handled, 1)
    yield* eventually(RocketMQ.health, ({ ok }) => ok)
  }))
