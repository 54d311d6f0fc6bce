/** Groups and offsets that have broken other RocketMQ clients. */
import { expect, it } from "@effect/vitest"
import { Effect, Layer } from "effect"
import { TestClock } from "effect/testing"
import { toRoute } from "../../src/cluster/Route.ts"
import { Command, Consumer, RemotingClient, Subscription } from "../../src/index.ts"
import type { RequestHandler } from "../../src/remoting/requestHandlers.ts"
import { Requests, TestRocketMQ } from "../../src/testing/index.ts"
import { collect, queueOn, scenario, texts, topic } from "./support.ts"

/** `collect`, and a way to make a broker's request of that consumer. */
const collectAndServe = Effect.gen(function* () {
  const remoting = yield* RemotingClient
  const handlers = new Map<number, RequestHandler>()
  const handled = yield* Effect.provideService(collect, RemotingClient, {
    ...remoting,
    serve: (code, handler) => {
      handlers.set(code, handler)
      return remoting.serve(code, handler)
    },
  })
  return { handled, ask: (command: Command.Command) => handlers.get(command.code)!(command, "127.0.0.1:10911") }
})

scenario("members with one host name and one pid each read their own queue", { brokers: 2 }, function* (cluster) {
  const member = Effect.flatMap(Layer.build(TestRocketMQ.layerClient({ instanceName: "1" })), (services) =>
    Effect.provide(collect, services),
  )
  const members = [yield* member, yield* member]
  yield* TestClock.adjust("1 second")
  for (const name of cluster.brokers) yield* cluster.put({ topic, body: name, queue: queueOn(name) })
  yield* cluster.caughtUp("billing")
  expect(members.map((handled) => texts(handled).join()).toSorted()).toEqual(["broker-a", "broker-b"])
})

scenario("one client refuses a second member of a group, with other tags", {}, function* () {
  const member = (tag: string) =>
    Consumer.make(
      { group: "billing" },
      Subscription.make(topic, () => Effect.void, { tags: [tag] }),
    )
  yield* member("paid")
  expect((yield* Effect.flip(member("refunded")))._tag).toBe("DuplicateGroupError")
})

scenario("a reset past 2^31, in the broker's own JSON, reaches the next pull exactly", {}, function* (cluster) {
  const { ask } = yield* collectAndServe
  const offset = 2 ** 32 + 7
  yield* cluster.settle
  const body = Buffer.from(`{"offsetTable":{{"brokerName":"broker-a","queueId":0,"topic":"${topic}"}:${offset}}}`)
  const extFields = { topic, group: "billing", timestamp: "0" }
  yield* ask(Command.make({ code: Requests.ResetConsumerOffsets.code, extFields, body }))
  yield* cluster.settle
  expect((yield* cluster.requests(Requests.Pull)).map(({ input }) => input.queueOffset)).toContain(offset)
  expect((yield* cluster.requests(Requests.CommitOffset)).map(({ input }) => input.commitOffset)).toContain(offset)
})

scenario("a new group's running info has no offset until it has a real one", {}, function* (cluster) {
  const unknown = yield* cluster.intercept(Requests.QueryOffset, { code: 1 })
  const { ask } = yield* collectAndServe
  const info = Effect.map(ask(Requests.GetRunningInfo.encode({ consumerGroup: "billing", clientId: "any" })), (reply) =>
    Buffer.from(reply!.body).toString(),
  )
  yield* cluster.settle
  expect(yield* info).toContain('"mqTable":{}')
  yield* unknown.remove
  yield* TestClock.adjust("2 seconds")
  expect(yield* info).toContain('"commitOffset":0')
})

it("order keys hash over the same queues, in whatever order a NameServer lists the brokers", () => {
  const queuesFor = (names: ReadonlyArray<string>) => {
    const brokerDatas = names.map((brokerName) => ({ brokerName, cluster: "c", brokerAddrs: { 0: "127.0.0.1:1" } }))
    const queueDatas = names.map((brokerName) => ({ brokerName, perm: 6, readQueueNums: 11, writeQueueNums: 11 }))
    return toRoute(topic, { brokerDatas, queueDatas }, (address) => address).writeQueues
  }
  const sorted = ["a", "b", "c"].flatMap((name) => Array.from({ length: 11 }, (_, id) => queueOn(name, id)))
  expect(queuesFor(["c", "a", "b"])).toEqual(sorted)
  expect(queuesFor(["b", "c", "a"])).toEqual(sorted)
})
