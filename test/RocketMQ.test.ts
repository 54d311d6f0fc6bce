import { describe, expect, it } from "@effect/vitest"
import { ConfigProvider, Context, Effect, Fiber, Layer, Queue, Stream } from "effect"
import { execFile } from "node:child_process"
import { createServer } from "node:http"
import { fileURLToPath } from "node:url"
import { promisify } from "node:util"
import {
  ClientConfig,
  type ClientOptions,
  Command,
  Consumer,
  Health,
  InvalidNameError,
  Namespace,
  Producer,
  ProducerRegistry,
  QueueSelector,
  RebalanceService,
  RemotingClient,
  RocketMQ,
  RouteCache,
  Subscription,
  Validators,
} from "../src/index.ts"
import { FakeCluster, Requests, TestRocketMQ } from "../src/testing/index.ts"
import { deadAddress, listening } from "./remoting/loopback.ts"

const cluster = FakeCluster.layer({ topics: { t: { queues: 4 }, "x-t": { queues: 4 } } })
const send = (body = "x") =>
  Effect.flatMap(Producer.make({ group: "p" }), (producer) => producer.send({ topic: "t", body }))

/** A service's standard layer with some of it replaced. */
const changed = <I, S, E, R>(
  key: Context.Key<I, S>,
  layer: Layer.Layer<I, E, R>,
  change: (standard: S) => Partial<S>,
) =>
  Layer.provide(
    Layer.effect(
      key,
      Effect.map(key, (standard) => ({ ...standard, ...change(standard) })),
    ),
    layer,
  )

describe("swapping", () => {
  const swapped = <A, E, O extends RocketMQ.Overrides, R>(overrides: O, effect: Effect.Effect<A, E, R>) =>
    Effect.provide(Effect.scoped(effect), Layer.provideMerge(TestRocketMQ.layerClient({}, overrides), cluster))
  const stored = (topic: string) => FakeCluster.use((fake) => fake.messages(topic))

  it.effect("Namespace renames topics on the wire", () =>
    Effect.gen(function* () {
      const names = Layer.succeed(Namespace, { wrap: (name) => `x-${name}`, unwrap: (name) => name.slice(2) })
      const [result, messages] = yield* swapped({ Namespace: names }, Effect.all([send(), stored("x-t")]))
      expect([result.queue.topic, messages.length]).toEqual(["t", 1])
    }),
  )

  it.effect("Validators decides what may be sent", () =>
    Effect.gen(function* () {
      const refusal = new InvalidNameError({ field: "topic", value: "t", reason: "house rule" })
      const strict = changed(Validators, Validators.layer, () => ({ checkMessage: () => Effect.fail(refusal) }))
      expect(yield* swapped({ Validators: strict }, Effect.flip(send()))).toBe(refusal)
    }),
  )

  it.effect("RemotingClient can be a function, with no cluster at all", () =>
    Effect.gen(function* () {
      const route = {
        brokerDatas: [{ brokerName: "b", cluster: "c", brokerAddrs: { 0: "b:1" } }],
        queueDatas: [{ brokerName: "b", perm: 6, readQueueNums: 1, writeQueueNums: 1 }],
      }
      const replies = new Map([
        [Requests.GetRoute.code, Requests.GetRoute.encodeReply({ body: route })],
        [Requests.Send.code, Requests.Send.encodeReply({ msgId: "ID", queueId: 0, queueOffset: 42 })],
      ])
      const remoting = RemotingClient.layerFromHandler((_, { code }) =>
        Effect.succeed(replies.get(code) ?? Command.make({ code: 0 })),
      )
      const result = yield* Effect.provide(
        Effect.scoped(send()),
        RocketMQ.layer({ nameServers: "ns" }, { RemotingClient: remoting }),
      )
      expect(result).toMatchObject({ offsetMessageId: "ID", queueOffset: 42 })
    }),
  )

  it.effect("RouteCache decides which queues there are", () =>
    Effect.gen(function* () {
      const last = changed(RouteCache, RouteCache.layer, ({ get }) => ({
        peek: () => undefined,
        get: (topic) => Effect.map(get(topic), (route) => ({ ...route, writeQueues: route.writeQueues.slice(3) })),
      }))
      const results = yield* swapped({ RouteCache: last }, Effect.replicateEffect(Effect.scoped(send()), 6))
      expect(results.map(({ queue }) => queue.queueId)).toEqual([3, 3, 3, 3, 3, 3])
    }),
  )

  it.effect("QueueSelector picks the queue and hears the outcome", () =>
    Effect.gen(function* () {
      const outcomes: Array<string> = []
      const byBody = Layer.succeed(QueueSelector, {
        select: ({ message, queues }) => queues[Number(message.body)]!,
        report: ({ outcome }) => void outcomes.push(outcome),
      })
      const results = yield* swapped(
        { QueueSelector: byBody },
        Effect.forEach(["2", "0"], (body) => Effect.scoped(send(body))),
      )
      expect([results.map(({ queue }) => queue.queueId), outcomes]).toEqual([
        [2, 0],
        ["Stored", "Stored"],
      ])
    }),
  )

  it.effect("ProducerRegistry holds a group for as long as its producer lasts", () =>
    Effect.gen(function* () {
      const log: Array<string> = []
      const registry = Layer.succeed(ProducerRegistry, {
        register: (group) =>
          Effect.acquireRelease(
            Effect.sync(() => void log.push(`+${group}`)),
            () => Effect.sync(() => log.push(`-${group}`)),
          ),
      })
      yield* swapped({ ProducerRegistry: registry }, send())
      expect(log).toEqual(["+p", "-p"])
    }),
  )

  it.live("RebalanceService decides which queues a consumer reads", () =>
    Effect.gen(function* () {
      const queues = [0, 1, 2, 3].map((queueId) => ({ topic: "t", brokerName: "broker-a", queueId }))
      const fixed = Layer.succeed(RebalanceService, {
        assignments: ({ topic }) =>
          Stream.concat(Stream.succeed(topic === "t" ? queues.slice(2, 3) : []), Stream.never),
      })
      const consume = Effect.gen(function* () {
        const seen = yield* Queue.unbounded<number>()
        yield* (yield* Producer.make({ group: "p" })).sendBatch(
          queues.map((queue) => ({ topic: "t", body: "x", queue })),
        )
        yield* Consumer.make(
          { group: "g" },
          Subscription.make("t", ({ queue }) => Queue.offer(seen, queue.queueId)),
        )
        yield* Queue.peek(seen)
        yield* (yield* FakeCluster).settle
        return yield* Queue.takeAll(seen)
      })
      expect(yield* swapped({ RebalanceService: fixed }, consume)).toEqual([2])
    }),
  )
})

describe("the graph", () => {
  const logged = (log: Array<string>) => {
    const watch = <I, E, R>(name: string, layer: Layer.Layer<I, E, R>) =>
      Layer.provideMerge(
        Layer.effectDiscard(
          Effect.acquireRelease(
            Effect.sync(() => log.push(`+${name}`)),
            () => Effect.sync(() => log.push(`-${name}`)),
          ),
        ),
        layer,
      )
    // Not in the order of the graph.
    return {
      RebalanceService: watch("rebalance", RebalanceService.layer),
      RemotingClient: watch("remoting", RemotingClient.layer),
      ProducerRegistry: watch("registry", ProducerRegistry.layer),
      Namespace: watch("namespace", Namespace.layer),
      RouteCache: watch("routes", RouteCache.layer),
    }
  }
  const connections = FakeCluster.use((fake) => Effect.andThen(fake.settle, fake.connections))

  it.effect("is released in the reverse of its order, and leaves no connection", () =>
    Effect.gen(function* () {
      const log: Array<string> = []
      const during = yield* Effect.provide(
        Effect.scoped(Effect.andThen(send(), connections)),
        TestRocketMQ.layerClient({}, logged(log)),
      )
      expect(log.join(" ")).toBe(
        "+namespace +remoting +routes +registry +rebalance -rebalance -registry -routes -remoting -namespace",
      )
      expect([during, yield* connections]).toEqual([2, 0])
    }).pipe(Effect.provide(cluster)),
  )

  it.effect("that fails halfway releases what it had acquired", () =>
    Effect.gen(function* () {
      const log: Array<string> = []
      const broken = Layer.effect(
        QueueSelector,
        Effect.flatMap(connections, (open) => Effect.fail({ open })),
      )
      const error = yield* Effect.flip(
        Effect.provide(Effect.void, TestRocketMQ.layerClient({}, { ...logged(log), QueueSelector: broken })),
      )
      expect([error, yield* connections]).toEqual([{ open: 1 }, 0])
      expect(log.join(" ")).toBe("+namespace +remoting +routes -routes -remoting -namespace")
    }).pipe(Effect.provide(cluster)),
  )

  it.effect("that is interrupted while a NameServer hangs releases what it had acquired", () =>
    Effect.gen(function* () {
      const log: Array<string> = []
      yield* (yield* FakeCluster).freezeNameServer()
      const starting = yield* Effect.forkChild(Layer.launch(TestRocketMQ.layerClient({}, logged(log))))
      yield* (yield* FakeCluster).settle
      yield* Fiber.interrupt(starting)
      expect(log.join(" ")).toBe("+namespace +remoting -remoting -namespace")
    }).pipe(Effect.provide(cluster)),
  )

  it.effect("of two clients has no service, problem or connection in common", () =>
    Effect.gen(function* () {
      const first = yield* Layer.build(TestRocketMQ.layerClient())
      yield* Effect.provide(send(), first)
      yield* Context.get(first, Health).report({ kind: "TopicMissing", subject: "t", message: "only the first's" })
      const [services, health] = yield* Effect.all([Effect.context<RocketMQ.Services>(), RocketMQ.health, send()]).pipe(
        Effect.scoped,
        Effect.provide(TestRocketMQ.layerClient()),
        Effect.provide(first),
      )
      const own = [...first.mapUnsafe].filter(([key]) => key.startsWith("effect-rocketmq/"))
      expect(own).toHaveLength(12)
      expect(own.filter(([key, service]) => services.mapUnsafe.get(key) === service)).toEqual([])
      expect(Context.get(services, ClientConfig).clientId).not.toBe(Context.get(first, ClientConfig).clientId)
      expect([health.ok, yield* connections]).toEqual([true, 2])
    }).pipe(Effect.provide(cluster)),
  )

  it.effect("refuses work after its scope", () =>
    Effect.gen(function* () {
      const leaked = yield* Effect.provide(
        Producer,
        Layer.provide(Producer.layer({ group: "p" }), TestRocketMQ.layer()),
      )
      const caught = Effect.catchTag(leaked.send({ topic: "t", body: "x" }), "ClientClosedError", () =>
        Effect.succeed("closed"),
      )
      expect(yield* caught).toBe("closed")
    }),
  )

  it("leaves nothing that keeps a process alive", { timeout: 120_000 }, async () => {
    const script = fileURLToPath(new URL("exits.ts", import.meta.url))
    const { stdout } = await promisify(execFile)(process.execPath, ["--import", "tsx", script], { timeout: 100_000 })
    expect(JSON.parse(stdout)).toEqual({ handled: "x", failedStart: "NameServerUnavailableError", timers: 0 })
  })
})

it.live("layerConfig makes a client from variables", () =>
  Effect.gen(function* () {
    const fake = yield* FakeCluster.make({ namespace: "dev", topics: { t: {} } })
    const env = { NAMESRV_ADDR: ` ${(yield* fake.listen({ port: 0 })).nameServers}; `, ROCKETMQ_NAMESPACE: "dev" }
    const variables = ConfigProvider.layer(ConfigProvider.fromEnv({ env }))
    yield* Effect.provide(Effect.scoped(send()), Layer.provide(RocketMQ.layerConfig, variables))
    expect(yield* fake.messages("dev%t")).toHaveLength(1)
  }),
)

describe("a start that fails names the cause", () => {
  const failure = (nameServers: ClientOptions["nameServers"]) =>
    Effect.provide(Effect.succeed("started"), RocketMQ.layer({ nameServers, requestTimeout: "20 seconds" })).pipe(
      Effect.catchTags({
        InvalidConfigError: (error) => Effect.succeed(`config: ${error.message}`),
        NameServerUnavailableError: (error) => Effect.succeed(`unavailable: ${error.message}`),
      }),
    )

  it.live("a wrong address", () =>
    Effect.gen(function* () {
      expect(yield* failure("127.0.0.1:9876x")).toMatch(/^config: .*nameServers: "127.0.0.1:9876x" is not an address/)
    }),
  )

  it.live("dead NameServers", () =>
    Effect.gen(function* () {
      const dead = [yield* deadAddress, yield* deadAddress]
      const message = yield* failure(dead)
      expect(message).toMatch(/^unavailable: No NameServer answered/)
      for (const address of dead) expect(message).toContain(`Cannot connect to ${address} (connect ECONNREFUSED`)
    }),
  )

  it.live("a broker's port", () =>
    Effect.gen(function* () {
      const { nameServers } = yield* (yield* FakeCluster.make()).listen({ port: 0 })
      const [broker] = yield* Effect.provide(
        RouteCache.use((routes) => routes.cluster),
        RocketMQ.layer({ nameServers }),
      )
      expect(yield* failure(broker!.master!)).toMatch(/^unavailable: .*it is a broker, not a NameServer/)
    }),
  )

  it.live("an HTTP server", () =>
    Effect.gen(function* () {
      expect(yield* failure(yield* listening(createServer()))).toMatch(
        /^unavailable: .*it is an HTTP server, not RocketMQ/,
      )
    }),
  )
})
