/** One defect in something that the user supplied: it is seen, it passes, and it costs no message. */
import { expect, it } from "@effect/vitest"
import { Context, Effect, Exit, Fiber, Layer, Redacted, Stream } from "effect"
import { TestClock } from "effect/testing"
import {
  type ClientOptions,
  Consumer,
  Health,
  Heartbeat,
  type Message,
  MessageTrace,
  Namespace,
  Producer,
  ProducerRegistry,
  type ProducerService,
  QueueSelector,
  RebalanceService,
  type ReceivedMessage,
  RemotingClient,
  RocketMQ,
  RouteCache,
  Subscription,
  Transaction,
  Transport,
  Validators,
} from "../../src/index.ts"
import { FakeCluster, TestRocketMQ } from "../../src/testing/index.ts"
import { captureLogs, numbers } from "../consumer/support.ts"

const topic = "orders"
const defectText = "the planted defect"

/** Throws at one call, counted from when it is armed. */
class Trap {
  left = Infinity
  hasSprung = false
  readonly pass = () => {
    if (--this.left !== 0) return
    this.hasSprung = true
    throw new Error(defectText)
  }
}

const services = {
  Health: [Health, Health.layer],
  Namespace: [Namespace, Namespace.layer],
  Validators: [Validators, Validators.layer],
  Transport: [Transport, FakeCluster.layerTransport],
  RemotingClient: [RemotingClient, RemotingClient.layer],
  RouteCache: [RouteCache, RouteCache.layer],
  Heartbeat: [Heartbeat, Heartbeat.layer],
  QueueSelector: [QueueSelector, QueueSelector.layer],
  MessageTrace: [MessageTrace, MessageTrace.layer],
  ProducerRegistry: [ProducerRegistry, ProducerRegistry.layer],
  RebalanceService: [RebalanceService, RebalanceService.layer],
} as const

const trapped = (member: unknown, trap: Trap): unknown => {
  if (Stream.isStream(member)) return Stream.tap(member, () => Effect.sync(trap.pass))
  if (typeof member !== "function") return member
  return (...args: Array<unknown>) => {
    trap.pass()
    const result: unknown = member(...args)
    return Stream.isStream(result) && !Effect.isEffect(result) ? trapped(result, trap) : result
  }
}

const withTrap = (name: keyof typeof services, trap: Trap) => {
  const [key, standard] = services[name] as unknown as [Context.Key<never, object>, Layer.Layer<never>]
  const wrap = (service: object) =>
    Object.fromEntries(Object.entries(service).map(([member, value]) => [member, trapped(value, trap)]))
  return { [name]: Layer.provide(Layer.effect(key, Effect.map(key, wrap)), standard) }
}

type Place = (trap: Trap) => { client?: Partial<ClientOptions>; overrides?: RocketMQ.Overrides }

const places: Record<string, Place> = {
  ...Object.fromEntries(
    Object.keys(services)
      .filter((name) => name !== "ProducerRegistry")
      .map((name) => [name, (trap: Trap) => ({ overrides: withTrap(name as never, trap) })]),
  ),
  credentials: (trap) => ({
    client: { credentials: Effect.as(Effect.sync(trap.pass), { accessKey: "a", secretKey: Redacted.make("s") }) },
  }),
  requestHook: (trap) => ({ client: { requestHook: (_, command, next) => (trap.pass(), next(command)) } }),
}

type Handle = (message: ReceivedMessage) => Effect.Effect<unknown, unknown>
const push = (options: Partial<Consumer.Options>) => (handle: Handle) =>
  Consumer.make({ group: "billing", from: "earliest", ...options }, Subscription.make(topic, handle))

const consumers = {
  clustered: push({}),
  ordered: push({ ordered: true }),
  broadcast: push({ delivery: "broadcast" }),
  pop: push({ delivery: "pop" }),
  stream: (handle: Handle) =>
    Consumer.stream({ group: "billing", topic }).pipe(
      Stream.runForEach(({ ack, message, nack }) =>
        Effect.matchEffect(handle(message), { onSuccess: () => ack, onFailure: () => nack }),
      ),
      Effect.forkScoped,
    ),
}

const sends: Record<string, (producer: ProducerService, message: Message) => Effect.Effect<unknown, unknown>> = {
  send: (producer, message) => producer.send(message),
  ordered: (producer, message) => producer.send({ ...message, orderKey: "k" }),
  sendAsync: (producer, message) => Effect.flatMap(producer.sendAsync(message), (pending) => pending.await),
  sendOneway: (producer, message) => producer.sendOneway(message),
  sendBatch: (producer, message) => producer.sendBatch([message, message]),
  transaction: (producer, message) => producer.transaction(message, Effect.void),
}

const play = Effect.fnUntraced(function* (trap: Trap, consumer: keyof typeof consumers, mode: string, call: number) {
  const cluster = yield* FakeCluster
  const handled = new Set<string>()
  yield* consumers[consumer](({ attempt, text }) =>
    text === "1" && attempt === 1 ? Effect.fail("once") : Effect.sync(() => handled.add(text)),
  )
  const check = Transaction.check(topic, () => Effect.succeed("commit"))
  const producer = yield* Producer.make({ group: "shop", transactions: [check] })
  yield* cluster.settle
  trap.left = call

  let wasShown = false
  const pass = Effect.fnUntraced(function* (seconds: number) {
    for (let left = seconds; left > 0; left -= 2) {
      yield* cluster.settle
      wasShown ||= (yield* RocketMQ.health).problems.some(({ message }) => message.includes(defectText))
      yield* TestClock.adjust("2 seconds")
    }
  })
  for (const body of numbers(3)) {
    // The defect may fail the call that met it, and an application then calls again.
    const once = Effect.exit(sends[mode]!(producer, { topic, body }))
    const sending = yield* Effect.forkChild(Effect.repeat(once, { until: Exit.isSuccess, times: 1 }))
    yield* pass(4)
    expect(yield* Fiber.join(sending)).toMatchObject({ _tag: "Success" })
    if (body === "0") yield* cluster.dropConnections()
    if (body === "1") yield* cluster.createTopic(topic, { queues: 2 })
  }
  yield* cluster.stopBroker("broker-a")
  yield* pass(6)
  yield* cluster.startBroker("broker-a")
  yield* pass(70)
  trap.left = Infinity
  yield* pass(10)
  return { wasShown, handled, health: yield* RocketMQ.health }
}, Effect.scoped)

const attempt = Effect.fnUntraced(function* (place: Place, ...how: [keyof typeof consumers, string, number]) {
  const [trap, logs] = [new Trap(), captureLogs()]
  const { client, overrides } = place(trap)
  const options = { topics: { [topic]: { queues: 1 } }, client: { messageTrace: true, ...client } }
  const layer = TestRocketMQ.layer(options, overrides) as Layer.Layer<RocketMQ.Services | FakeCluster>
  const { handled, health, wasShown } = yield* Effect.provide(play(trap, ...how), Layer.provideMerge(layer, logs.layer))
  if (!trap.hasSprung) return false
  const isLogged = logs.lines.some((line) => line.includes(defectText))
  expect({ isLogged, wasShown, problems: health.problems, handled: [...handled].toSorted() }, how.join()).toEqual({
    isLogged: true,
    wasShown: true,
    problems: [],
    handled: numbers(3),
  })
  return true
})

// With DEFECT_CALLS=8, every pair of a consumer and a send mode meets the defect at eight calls, ever later ones.
const depth = Number(process.env.DEFECT_CALLS ?? 0)
const [kinds, modes] = [Object.keys(consumers) as Array<keyof typeof consumers>, Object.keys(sends)]
const cases = depth
  ? kinds.flatMap((kind) =>
      modes.flatMap((mode) =>
        numbers(depth, 1).map((step) => [kind, mode, Math.round(1.5 ** Number(step)) - 1] as const),
      ),
    )
  : modes.flatMap((mode, index) => [1, 2].map((call) => [kinds[(index + call) % kinds.length]!, mode, call] as const))

for (const [name, place] of Object.entries(places)) {
  it.effect(
    `a defect in ${name} is logged, shows in health and clears, and every message is handled`,
    () =>
      Effect.map(
        Effect.forEach(cases, (how) => attempt(place, ...how)),
        (sprung) => expect(sprung).toContain(true),
      ),
    30_000 * (1 + depth * 10),
  )
}

it.effect("a defect in ProducerRegistry, which only a producer's start calls, fails that start alone", () => {
  const trap = Object.assign(new Trap(), { left: 1 })
  const layer = TestRocketMQ.layer({}, withTrap("ProducerRegistry", trap)) as Layer.Layer<RocketMQ.Services>
  return Effect.gen(function* () {
    expect(Exit.hasDies(yield* Effect.exit(Effect.scoped(Producer.make({ group: "shop" }))))).toBe(true)
    yield* (yield* Producer.make({ group: "shop" })).send({ topic, body: "x" })
    expect((yield* RocketMQ.health).ok).toBe(true)
  }).pipe(Effect.scoped, Effect.provide(layer))
})
