/** The ways of getting to a cluster. */
import { expect, it } from "@effect/vitest"
import { ConfigProvider, Effect, Layer } from "effect"
import { createServer } from "node:http"
import { networkInterfaces } from "node:os"
import { inject } from "vitest"
import {
  Admin,
  ClientConfig,
  type ClientOptions,
  Consumer,
  Producer,
  RocketMQ,
  RouteCache,
  Subscription,
} from "../../src/index.ts"
import * as Address from "../../src/model/address.ts"
import { CreateGroup } from "../../src/protocol/requests/adminGroups.ts"
import { Send } from "../../src/protocol/requests/send.ts"
import { makeCall } from "../../src/remoting/call.ts"
import { deadAddress, listening, relay } from "../remoting/loopback.ts"
import { behaviour, client, createTopic, eventually, target, unique } from "../support/target.ts"
import { nameServerOf, startProxy } from "./support/index.ts"

const nameServer = nameServerOf(inject("target"))
const loopback = Object.values(networkInterfaces())
  .flat()
  .some((entry) => entry?.address === "::1")
  ? "::1"
  : "127.0.0.1"

const masters = RouteCache.use((routes) =>
  Effect.map(routes.cluster, (brokers) => brokers.map(({ master }) => master!)),
)

/** Sends to every queue and consumes it all, one message through a retry. */
const roundTrip = Effect.fnUntraced(function* (topic: string, group: string = unique("g")) {
  const seen = new Set<string>()
  yield* Consumer.make(
    { group },
    Subscription.make(topic, ({ attempt, text }) =>
      text === "0" && attempt === 1 ? Effect.fail("once") : Effect.sync(() => seen.add(text)),
    ),
  )
  const producer = yield* Producer.make({ group })
  for (let count = 0; count < 4; count++) yield* producer.send({ topic, body: String(count) })
  yield* producer.sendBatch(Array.from({ length: 20 }, (_, index) => ({ topic, body: `merged ${index}` })))
  yield* eventually(
    Effect.sync(() => seen.size),
    (size) => size === 24,
  )
  expect(yield* RocketMQ.health).toEqual({ ok: true, canSend: true, canConsume: true, problems: [] })
})

const recorder = () => {
  const requests: Array<{ readonly address: string; readonly code: number; readonly topic: string | undefined }> = []
  const requestHook: ClientOptions["requestHook"] = (address, command, next) => {
    requests.push({ address, code: command.code, topic: command.extFields.b })
    return next(command)
  }
  return { requestHook, requests }
}

behaviour(`mapAddress takes all traffic through tunnels on ${loopback}, and health follows a tunnel that breaks`, () =>
  Effect.gen(function* () {
    const topic = yield* createTopic({ queues: 1 })
    const advertised = yield* masters
    const tunnels = yield* Effect.forEach([...advertised, nameServer], (address) => relay(address, loopback))
    const mapAddress = Object.fromEntries(advertised.map((address, index) => [address, tunnels[index]!.address]))
    const { requestHook, requests } = recorder()
    yield* Effect.gen(function* () {
      yield* roundTrip(topic)
      yield* tunnels[0]!.setOpen(false)
      const lost = yield* eventually(RocketMQ.health, ({ problems }) =>
        problems.some(({ kind }) => kind === "BrokerUnreachable"),
      )
      expect(lost.problems).toContainEqual(expect.objectContaining({ subject: tunnels[0]!.address }))
      yield* tunnels[0]!.setOpen(true)
      yield* eventually(RocketMQ.health, ({ ok }) => ok)
    }).pipe(Effect.scoped, Effect.provide(client({ nameServers: tunnels.at(-1)!.address, mapAddress, requestHook })))
    expect(new Set(requests.map(({ address }) => address))).toEqual(new Set(tunnels.map(({ address }) => address)))
  }),
)

behaviour("a broker whose advertised address cannot be reached is named, with what to do", () =>
  Effect.gen(function* () {
    const [topic, dead] = [yield* createTopic({ queues: 1 }), yield* deadAddress]
    const error = yield* Effect.flatMap(Producer.make({ group: "p" }), (producer) =>
      producer.send({ topic, body: "x" }),
    ).pipe(Effect.scoped, Effect.provide(client({ mapAddress: () => dead })), Effect.flip)
    expect(error.message).toMatch(new RegExp(`Cannot connect to ${dead}.*brokerIP1.*mapAddress`))
  }),
)

behaviour("a broker's port given as the NameServer is called that", () =>
  Effect.gen(function* () {
    const error = yield* Effect.flip(Layer.build(client({ nameServers: (yield* masters)[0]! })))
    expect(error.message).toContain("it is a broker, not a NameServer")
  }),
)

behaviour("variables set a list from a URL with a dead entry, the VIP port and a unit", () =>
  Effect.gen(function* () {
    const [topic, group] = [yield* createTopic({ queues: 1 }), unique("g")]
    const list = `${yield* deadAddress};${nameServer}\r\n`
    const env = {
      ROCKETMQ_NAMESRV_URL: `http://${yield* listening(createServer((_, response) => response.end(list)))}/list`,
      ROCKETMQ_VIP_CHANNEL: "true",
      ROCKETMQ_UNIT_NAME: "east",
    }
    const options = yield* Effect.provide(RocketMQ.config, ConfigProvider.layer(ConfigProvider.fromEnv({ env })))
    const { requestHook, requests } = recorder()
    yield* Effect.gen(function* () {
      yield* roundTrip(topic, group)
      const { clientId } = yield* ClientConfig
      expect(clientId).toMatch(/@east$/)
      expect(JSON.stringify(yield* (yield* Admin).members(group))).toContain(clientId)
    }).pipe(Effect.scoped, Effect.provide(Layer.provideMerge(Admin.layer, RocketMQ.layer({ ...options, requestHook }))))
    const sentTo = requests
      .filter(({ code, topic }) => code === Send.code && !topic?.startsWith("%RETRY%"))
      .map(({ address }) => Address.split(address).port + 2)
    expect(new Set(sentTo)).toEqual(new Set((yield* masters).map((address) => Address.split(address).port)))
  }),
)

it.live.runIf(target.version === "5.5.1")("a proxy's remoting port carries sends, pulls and retries", () =>
  Effect.gen(function* () {
    const proxy = yield* Effect.acquireRelease(
      Effect.promise(() => startProxy(inject("target"))),
      ({ stop }) => Effect.promise(stop),
    )
    const topic = yield* Effect.provide(createTopic({ queues: 2 }), client())
    const { requestHook, requests } = recorder()
    yield* Effect.provide(Effect.scoped(roundTrip(topic)), client({ nameServers: proxy.address, requestHook }))
    expect(new Set(requests.map(({ address }) => address))).toEqual(new Set([proxy.address]))

    // With no retry queue, the broker's own send-back would discard the message.
    const groupName = unique("g")
    const withoutRetries = Effect.flatMap(Effect.all([makeCall, masters]), ([call, all]) =>
      Effect.forEach(all, (address) => call(address, CreateGroup, { body: { groupName, retryQueueNums: 0 } }, 20_000)),
    )
    const other = yield* Effect.provide(Effect.andThen(withoutRetries, createTopic({ queues: 2 })), client())
    yield* Effect.provide(Effect.scoped(roundTrip(other, groupName)), client({ nameServers: proxy.address }))
  }),
)
