import { expect, it } from "@effect/vitest"
import { Effect, Layer } from "effect"
import * as net from "node:net"
import {
  Admin,
  type ClientOptions,
  type Command,
  Consumer,
  Producer,
  RocketMQ,
  Subscription,
  Transaction,
} from "../../src/index.ts"
import * as Address from "../../src/model/address.ts"
import { encodeFrame, FrameFlag } from "../../src/protocol/Frame.ts"
import { makeCall } from "../../src/remoting/call.ts"
import { FakeCluster, Requests, TestRocketMQ } from "../../src/testing/index.ts"
import { makeWitness } from "../model/witness.ts"
import { type Dice, forSeeds } from "./dice.ts"

/** Makes most kinds of request. */
const work = (topic: string) =>
  Effect.gen(function* () {
    const admin = yield* Admin
    yield* admin.createTopic(topic, { queues: 2 })
    const producer = yield* Producer.make({
      group: topic,
      transactions: [Transaction.check(topic, () => Effect.succeed("commit"))],
    })
    yield* producer.sendBatch(["a", "b", "c"].map((body) => ({ topic, body, keys: ["k"] })))
    yield* producer.transaction({ topic, body: "d" }, Effect.void)
    for (const ordered of [false, true]) {
      const group = `${topic}-${ordered}`
      const refuseOne = Subscription.make(topic, ({ text }) => (text === "a" ? Effect.fail("no") : Effect.void), {
        sql: "x IS NULL",
      })
      yield* Consumer.make({ group, ordered, maxAttempts: 1 }, refuseOne)
      yield* (yield* FakeCluster).caughtUp(group)
      yield* admin.lag(group)
    }
    return (yield* admin.messagesByKey(topic, "k")).messages.length
  }).pipe(Effect.scoped)

const values = [
  "",
  "-1",
  "0",
  "2147483647",
  "-2147483648",
  "9223372036854775807",
  "true",
  "%RETRY%",
  "x".repeat(40_000),
]

const damaged = (dice: Dice, command: Command.Command): Buffer => {
  const fields = Object.entries(command.extFields).map(([key, value]) => [
    key,
    dice.below(5) ? value : dice.pick([...values, dice.damage(Buffer.from(value)).toString()]),
  ])
  const body = dice.below(2) ? command.body : dice.damage(Buffer.from(command.body))
  const changed = { ...command, extFields: Object.fromEntries(fields), body }
  const frame = encodeFrame(
    changed,
    dice.int32(),
    dice.below(8) ? FrameFlag.Request : dice.below(4),
    dice.pick(["binary", "json"]),
  )
  return dice.below(8) ? frame : dice.damage(frame)
}

const deliver = (address: string, chunks: ReadonlyArray<Buffer>): Promise<unknown> =>
  new Promise((resolve) => {
    const socket = net.connect(Address.split(address)).on("error", () => {})
    for (const chunk of chunks) socket.write(chunk)
    socket.on("close", resolve).resume().end()
  })

it.live.each(["4.9.3", "5.5.1"] as const)("the listening fake (%s) serves on after damaged requests", (version) => {
  const { layer, logs } = makeWitness()
  return Effect.gen(function* () {
    const cluster = yield* FakeCluster
    const { nameServers } = yield* cluster.listen({ port: 0 })
    const client = (options: Partial<ClientOptions>) =>
      Layer.provideMerge(Admin.layer, RocketMQ.layer({ nameServers, requestTimeout: "20 seconds", ...options }))
    const samples = new Map<string, readonly [string, Command.Command]>()
    const requestHook: ClientOptions["requestHook"] = (address, command, next) => {
      samples.set(`${command.code} ${command.body.length}`, [address, command])
      return next(command)
    }
    yield* Effect.provide(work("target"), client({ requestHook }))
    const requests = [...samples].toSorted(([a], [b]) => (a < b ? -1 : 1)).map(([, sample]) => sample)
    expect(new Set(requests.map(([, { code }]) => code)).size).toBeGreaterThan(15)

    yield* Effect.promise(() =>
      forSeeds(300, (dice) => {
        const [address] = dice.pick(requests)
        const own = requests.filter(([to]) => to === address)
        return deliver(address, dice.split(Buffer.concat(dice.list(12, () => damaged(dice, dice.pick(own)[1])))))
      }),
    )
    expect(yield* Effect.provide(work("bystander"), client({}))).toBe(3)
    expect(logs.filter((line) => /TypeError|RangeError/.test(line))).toEqual([])
  }).pipe(Effect.provide(Layer.provideMerge(FakeCluster.layer({ version, maxBytes: 16 << 20 }), layer)))
})

it.effect("the fake refuses a topic whose queues it could not list", () =>
  Effect.gen(function* () {
    const { addresses } = yield* FakeCluster
    const layout = {
      readQueueNums: 2 ** 31 - 1,
      writeQueueNums: 1,
      perm: 6,
      topicFilterType: "SINGLE_TAG",
      order: false,
    }
    const create = (yield* makeCall)(addresses["broker-a"]!, Requests.CreateTopic, {
      topic: "t",
      defaultTopic: "TBW102",
      ...layout,
    })
    expect((yield* Effect.flip(create)).message).toContain("1024 queues")
  }).pipe(Effect.provide(TestRocketMQ.layer())),
)
