import { expect, it } from "@effect/vitest"
import { ConfigProvider, Duration, Effect, Layer, Redacted, Schema, Stream } from "effect"
import {
  Admin,
  ClientConfig,
  Consumer,
  Producer,
  QueueSelector,
  Reader,
  RocketMQ,
  Subscription,
  Topic,
  Transaction,
} from "../../src/index.ts"
import { FakeCluster, Requests, TestRocketMQ } from "../../src/testing/index.ts"
import { member, names, onFake, settle, texts } from "../consumer/support.ts"

const { group, topic } = names
/** What a JavaScript user, a spread or a JSON file can get past the compiler. */
const loose = (value: unknown) => value as never
const ignore = () => Effect.void
const pem = "-----BEGIN CERTIFICATE-----"
const Orders = Topic.make(topic, Schema.String)
const Misspelt = Topic.make(topic, Schema.String, loose({ orderkey: String }))

const client = (options: object) => Layer.build(TestRocketMQ.layerClient(options))
const producer = (options: object) => Producer.make({ group, ...options })
const sending = (fields: object, options?: object) =>
  Effect.flatMap(producer({}), ({ send }) => send({ topic, body: "x", ...fields }, options))
const consumer = (options: object) => Consumer.make({ group, ...options }, Subscription.make(topic, ignore))
const subscribing = (subscription: unknown) => Consumer.make({ group }, loose(subscription))
const filtered = (options: object) => subscribing(Subscription.make(topic, ignore, options))
const reading = (options: object) => Stream.runDrain(Reader.stream({ topic, until: "end", ...options }))
const admin = (use: (admin: Admin["Service"]) => Effect.Effect<unknown, unknown>) =>
  Effect.provide(Effect.flatMap(Admin, use), Admin.layer)

const refused: Array<[field: string, reason: string, act: Effect.Effect<unknown, unknown, unknown>]> = [
  ["nameSpace", "nearest name is namespace", client({ nameSpace: "a" })],
  ["namesrvAddr", "nearest name is nameServers", client({ namesrvAddr: "a" })],
  ["nameServers", "not 9876", client({ nameServers: 9876 })],
  ["nameServers.uri", "nearest name is url", client({ nameServers: { uri: "a" } })],
  ["credentials", "not null", client({ credentials: null })],
  ["credentials.secret", "nearest name is secretKey", client({ credentials: { accessKey: "a", secret: "b" } })],
  ["credentials.secretKey", "Redacted", client({ credentials: { accessKey: "a", secretKey: "hunter2" } })],
  ["tls", "not null", client({ tls: null })],
  ["tls", "true, false or", client({ tls: "hunter2" })],
  ["tls.rejectUnauthorized", "no such option", client({ tls: { rejectUnauthorized: false } })],
  ["tls.ca", "at index 1, it must be PEM text", client({ tls: { ca: [pem, "ca.pem"] } })],
  ["mapAddress", "not a Map", client({ mapAddress: new Map() })],
  ["vipChannel", 'not "true"', client({ vipChannel: "true" })],
  ["heartbeatInterval", "finite", client({ heartbeatInterval: Duration.infinity })],
  ["requestTimeout", "positive duration", client({ requestTimeout: {} })],
  [
    "overrides.Remoting",
    "nearest name is RemotingClient",
    Layer.build(TestRocketMQ.layerClient({}, loose({ QueueSelector: QueueSelector.layer, Remoting: Layer.empty }))),
  ],
  ["overrides.QueueSelector", "a Layer", Layer.build(TestRocketMQ.layerClient({}, loose({ QueueSelector })))],
  ["timeOut", "nearest name is timeout", producer({ timeOut: 1 })],
  ["group", "not 7", producer({ group: 7 })],
  ["group", "missing", Producer.make(loose(undefined))],
  ["merge", "true or false", producer({ merge: 0 })],
  ["interceptors", "an array", producer({ interceptors: ignore })],
  ["transactions", "Transaction.check", producer({ transactions: [ignore] })],
  ["delayTimeLevel", "nearest name is delayLevel", sending({ delayTimeLevel: 3 })],
  ["tags", "nearest name is tag", sending({ tags: "a" })],
  ["properties", "not a Map", sending({ properties: new Map([["a", "b"]]) })],
  ["properties", "not an array", sending({ properties: ["a"] })],
  ["properties.a", "surrogate", sending({ properties: { a: "\uDC00" } })],
  ["keys", "surrogate", sending({ keys: ["a\uD83D"] })],
  ["orderKey", "surrogate", sending({ orderKey: "\uD83D" })],
  ["tag", "not a symbol", sending({ tag: Symbol("a") })],
  ["flag", "32-bit", sending({ flag: 1n })],
  ["queue", "brokerName", sending({ queue: { queueId: 0 } })],
  ["topic", "producer.publish", sending({ topic: Orders })],
  ["timeoutMs", "nearest name is timeout", sending({}, { timeoutMs: 5 })],
  ["message", "not null", Effect.flatMap(producer({}), ({ send }) => send(loose(null)))],
  ["messages", "an array", Effect.flatMap(producer({}), ({ sendBatch }) => sendBatch(loose({ topic, body: "x" })))],
  ["key", "nearest name is keys", Effect.flatMap(producer({}), (p) => p.publish(Orders, "x", loose({ key: "a" })))],
  ["orderkey", "nearest name is orderKey", Effect.flatMap(producer({}), ({ publish }) => publish(Misspelt, "x"))],
  ["orderkey", "nearest name is orderKey", subscribing(Subscription.make(Misspelt, ignore))],
  ["orderkey", "nearest name is orderKey", reading({ topic: Misspelt })],
  ["orderly", "nearest name is ordered", consumer({ orderly: true })],
  ["ordered", 'not "false"', consumer({ ordered: "false" })],
  ["allocation", "Allocation.averagely", consumer({ allocation: "averagely" })],
  ["group", "not 7", consumer({ group: 7 })],
  ["offsets.path", "nearest name is file", consumer({ delivery: "broadcast", offsets: { path: "a" } })],
  ["tag", "nearest name is tags", filtered({ tag: "a" })],
  ["tags", "at index 0, it must be a string, not 5", filtered({ tags: [5] })],
  ["size", "missing", subscribing(Subscription.batch(topic, ignore, loose(undefined)))],
  ["topic", "Topic.make", subscribing(Subscription.make(loose({ name: topic }), ignore))],
  ["handler", "a function", subscribing(Subscription.make(topic, loose(Effect.void)))],
  ["subscriptions", "an argument of its own", subscribing([Subscription.make(topic, ignore)])],
  ["tag", "nearest name is tags", Stream.runDrain(Consumer.stream(loose({ ...names, tag: "a" })))],
  ["untill", "nearest name is until", reading({ untill: "end" })],
  ["queues.queueId", "at index 0", reading({ queues: [{ brokerName: "broker-a", queueId: "0" }] })],
  [
    "dryrun",
    "nearest name is dryRun",
    admin((a) => a.resetOffsets(group, loose({ topic, to: "latest", dryrun: true }))),
  ],
  ["dryRun", "true or false", admin((a) => a.resetOffsets(group, loose({ topic, to: "latest", dryRun: 0 })))],
  ["queue", "nearest name is queues", admin((a) => a.createTopic("t", loose({ queue: 8 })))],
  ["attributes", "not a Map", admin((a) => a.createTopic("t", loose({ attributes: new Map() })))],
  ["force", 'not "false"', admin((a) => a.deleteGroup(group, loose({ force: "false" })))],
  ["maxAttemps", "nearest name is maxAttempts", admin((a) => a.createGroup(group, loose({ maxAttemps: 3 })))],
  ["limt", "nearest name is limit", admin((a) => a.redrive(group, loose({ limt: 1 })))],
  ["topics", "nearest name is topic", admin((a) => a.lag(group, loose({ topics: [topic] })))],
  ["All", "nearest name is all", admin((a) => a.listTopics(loose({ All: true })))],
  ["key", "not 5", admin((a) => a.messagesByKey(topic, loose(5)))],
  ["topic", "not an object", admin((a) => a.deleteTopic(loose(Orders)))],
  ["broker", "nearest name is brokers", Layer.build(TestRocketMQ.layer(loose({ broker: 2 })))],
  ["topics.a.queue", "nearest name is queues", FakeCluster.make(loose({ topics: { a: { queue: 1 } } }))],
  ["loose", "nearest name is lose", FakeCluster.use((c) => c.intercept(Requests.Send, loose({ loose: "reply" })))],
  ["servers", "nearest name is server", FakeCluster.use((c) => c.partition(loose({ servers: "broker-a" })))],
  ["prot", "nearest name is port", FakeCluster.use((c) => c.listen(loose({ prot: 0 })))],
]

for (const [index, [field, reason, act]] of refused.entries()) {
  onFake(`${index}: refuses ${field}, with "${reason}"`, { client: { namespace: "ns" } }, function* () {
    const error = yield* Effect.flip(act as Effect.Effect<unknown, Error>)
    expect(error).toMatchObject({
      _tag: expect.stringMatching(/^Invalid(Config|Message|Name)Error$/),
      field,
      reason: expect.stringContaining(reason),
    })
    expect(`${error.message} ${JSON.stringify(error)}`).not.toContain("hunter2")
  })
}

onFake("null and undefined in an optional field mean that it is absent", {}, function* (cluster) {
  const nulls = (...keys: Array<string>) => loose(Object.fromEntries(keys.map((key) => [key, null]))) as object
  const a = yield* member({ ...names, ...nulls("ordered", "from", "tags", "sql", "offsets", "invisibleFor") })
  const check = Transaction.check(topic, () => Effect.succeed("commit"))
  const { publish, send, transaction } = yield* producer({ transactions: [check], ...nulls("timeout", "retry") })
  const fields = nulls("tag", "keys", "properties", "orderKey", "queue", "delayLevel", "deliverAt", "flag")
  yield* send({ topic, body: "0", ...fields }, nulls("timeout"))
  yield* transaction({ topic, body: "1", ...fields }, Effect.void)
  yield* publish(Topic.make(topic, Schema.Int, nulls("tag", "keys")), 2, fields, loose(null))
  yield* cluster.put({ topic, body: "3", ...fields })
  yield* settle
  expect(texts(a.handled)).toEqual(["0", "1", "2", "3"])
  expect(a.handled[0]).toMatchObject({ tag: undefined, keys: [], orderKey: undefined, properties: {}, flag: 0 })
})

onFake("a message that was received can be sent on as it is", {}, function* (cluster) {
  yield* cluster.put(Topic.message(Orders, "x", { tag: "t" }))
  const [received] = yield* cluster.messages(Orders)
  yield* sending(received!)
  expect((yield* cluster.messages(topic)).map(({ tag }) => tag)).toEqual(["t", "t"])
})

const never = Duration.infinity

onFake(
  "every timeout can be Duration.infinity",
  { client: { requestTimeout: never, silenceTimeout: never, shutdownTimeout: never } },
  function* () {
    const a = yield* member({ ...names, handlerTimeout: never, stuckAfter: never })
    const { send, transaction } = yield* producer({
      timeout: never,
      tryTimeout: never,
      transactionTimeout: never,
      orderKeyGrace: never,
      transactions: [Transaction.check(topic, () => Effect.succeed("commit"))],
    })
    yield* send({ topic, body: "0" }, { timeout: never })
    yield* transaction({ topic, body: "1" }, Effect.void)
    yield* settle
    expect(texts(a.handled)).toEqual(["0", "1"])
  },
)

it.effect("reads the passphrase of a key from the environment, and keeps it Redacted", () =>
  Effect.gen(function* () {
    const env = { ROCKETMQ_NAMESRV_ADDR: "127.0.0.1", ROCKETMQ_TLS_KEY_PASSPHRASE: "hunter2" }
    const options = yield* Effect.provide(RocketMQ.config, ConfigProvider.layer(ConfigProvider.fromEnv({ env })))
    const { tls } = yield* Effect.provide(ClientConfig, ClientConfig.layer(options))
    expect([Redacted.value(tls!.passphrase!), JSON.stringify(tls).includes("hunter2")]).toEqual(["hunter2", false])
  }),
)
