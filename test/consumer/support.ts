import { it } from "@effect/vitest"
import { Effect, Exit, Layer, Logger, Metric, Scope, Stream } from "effect"
import {
  Consumer,
  type Message,
  type MessageQueue,
  Producer,
  type ReceivedMessage,
  RocketMQ,
  Subscription,
} from "../../src/index.ts"
import { FakeCluster, Requests, TestRocketMQ } from "../../src/testing/index.ts"

/** "0", "1" and so on. */
export const numbers = (count: number, first = 0) => Array.from({ length: count }, (_, index) => String(first + index))

export const texts = (messages: ReadonlyArray<ReceivedMessage>) => messages.map((message) => message.text)

export const sorted = (values: Iterable<string>) =>
  [...values].toSorted((a, b) => a.localeCompare(b, "en", { numeric: true }))

let producers = 0

/** Sends each body, in order for each queue or order key. */
export const send = (
  topic: string,
  bodies: ReadonlyArray<string>,
  fields: (body: string) => Partial<Message> = () => ({}),
) =>
  Effect.scoped(
    Effect.flatMap(Producer.make({ group: `sender-${producers++}` }), (producer) =>
      Effect.forEach(bodies, (body) => producer.send({ topic, body, ...fields(body) }), { concurrency: 256 }),
    ),
  )

export const toQueue =
  (topic: string, queueId = 0, brokerName = "broker-a") =>
  () => ({ queue: { topic, brokerName, queueId } })

export interface MemberOptions extends Consumer.Options, Subscription.Options {
  readonly topic: string
  readonly handler?: (message: ReceivedMessage) => Effect.Effect<unknown, unknown>
  /** A client of its own, which closes with it. */
  readonly client?: Layer.Layer<RocketMQ.Services, unknown, unknown>
}

/** A consumer that records each call of its handler, and that a test can close. */
export const member = Effect.fnUntraced(function* (options: MemberOptions) {
  const scope = yield* Scope.fork(yield* Effect.scope, "sequential")
  const seen: Array<ReceivedMessage> = []
  const handled: Array<ReceivedMessage> = []
  const state = { queues: [] as ReadonlyArray<MessageQueue> }
  const services = options.client
    ? yield* Effect.orDie(Layer.buildWithScope(options.client as Layer.Layer<RocketMQ.Services, unknown>, scope))
    : yield* Effect.context<RocketMQ.Services>()
  const { client: _, handler, sql, tags, topic, ...consumerOptions } = options
  const subscription = Subscription.make(
    topic,
    (message) => {
      seen.push(message)
      return Effect.map(handler?.(message) ?? Effect.void, () => handled.push(message))
    },
    { sql, tags },
  )
  const consumer = yield* Consumer.make(consumerOptions, subscription).pipe(
    Scope.provide(scope),
    Effect.provide(services),
  )
  yield* Effect.forkScoped(
    Stream.runForEach(consumer.assignments, (queues) => Effect.sync(() => (state.queues = queues))),
  )
  return {
    consumer,
    services,
    seen,
    handled,
    queues: () => state.queues,
    problems: Effect.provide(
      Effect.map(RocketMQ.health, ({ problems }) => problems.map(({ kind }) => kind)),
      services,
    ),
    close: Scope.close(scope, Exit.void),
  }
})

/** Collects log lines in place of printing them. */
export const captureLogs = () => {
  const lines: Array<string> = []
  return { lines, layer: Logger.layer([Logger.map(Logger.formatLogFmt, (line) => void lines.push(line))]) }
}

export const names = { topic: "orders", group: "billing" }

/** Lets everything that needs no time happen. */
export const settle = Effect.flatMap(FakeCluster, (cluster) => cluster.settle)

/** The sum of a gauge over all consumers. */
export const gauge = (name: string) =>
  Effect.map(Metric.snapshot, (all) =>
    all.reduce(
      (sum, { id, state }) => sum + (id === `rocketmq_${name}` && "value" in state ? Number(state.value) : 0),
      0,
    ),
  )

type Step = Effect.Effect<unknown, unknown, RocketMQ.Services | FakeCluster | Scope.Scope>

/** A test under TestClock, on a fake whose topic `orders` has one queue on each broker. */
export const onFake = (
  name: string,
  options: TestRocketMQ.Options,
  body: (cluster: FakeCluster["Service"], logs: ReadonlyArray<string>) => Generator<Step, void, never>,
) =>
  it.effect(name, () => {
    const logs = captureLogs()
    const layer = TestRocketMQ.layer({ topics: { orders: { queues: 1 } }, ...options })
    return Effect.flatMap(FakeCluster, (cluster) => Effect.gen(() => body(cluster, logs.lines))).pipe(
      Effect.scoped,
      Effect.provide(Layer.provideMerge(layer, logs.layer)),
    )
  })

/** For `intercept(Requests.Send, ...)`: only retries and dead letters. */
export const onSendBack = { when: ({ topic }: { topic: string }) => topic.startsWith("%RETRY%") }

/** The retries and dead letters that were sent. */
export const sendBacks = FakeCluster.use(({ requests }) =>
  Effect.map(requests(Requests.Send), (all) => all.map(({ input }) => input).filter(onSendBack.when)),
)
