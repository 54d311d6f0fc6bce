import { afterAll, beforeAll, expect, it } from "@effect/vitest"
import { Deferred, Effect, Fiber, type Scope } from "effect"
import { join } from "node:path"
import { inject } from "vitest"
import { Consumer, Producer, type ReceivedMessage, RocketMQ, RouteCache, Subscription } from "../../../src/index.ts"
import { gauge, member, numbers, send, sorted, texts, toQueue } from "../../consumer/support.ts"
import { createTopic, eventually as within, unique } from "../../support/target.ts"
import { type Cluster, startCluster } from "../support/index.ts"
import { cacheDirectory } from "../support/Jars.ts"
import { javaPeer, memberProcess } from "./support.ts"

const { version } = inject("target")
let cluster: Cluster
beforeAll(async () => {
  cluster = await startCluster({ version, brokerConfig: { flushConsumerOffsetInterval: 500 } })
})
afterAll(() => cluster.stop())

const client = () => RocketMQ.layer({ nameServers: cluster.nameServer })
const check = <E>(name: string, body: () => Effect.Effect<unknown, E, RocketMQ.Services | Scope.Scope>) =>
  it.live(name, () => Effect.provide(Effect.scoped(body()), client()))
const eventually = <A, E, R>(effect: Effect.Effect<A, E, R>, test: (value: A) => boolean) =>
  within(effect, test, "4 minutes")
const until = (condition: () => boolean) => eventually(Effect.sync(condition), Boolean)
const setUp = Effect.fnUntraced(function* (perBroker: number) {
  const topic = yield* createTopic({ queues: perBroker })
  const { readQueues } = yield* (yield* RouteCache).get(topic)
  const spread = (body: string) => ({ queue: readQueues[Number(body) % readQueues.length] })
  return { names: { topic, group: unique("group") }, spread }
})

check("our members, Java's and Go's each get their own share of 22 queues", () =>
  Effect.gen(function* () {
    const { names, spread } = yield* setUp(11)
    const peer = yield* javaPeer(cluster)
    const ours = [yield* member(names), yield* member({ ...names, client: client() })]
    const javas = yield* Effect.forEach([1, 2], () => Effect.promise(() => peer.consume(names)))
    const goHome = { ...process.env, HOME: cacheDirectory }
    const go = yield* memberProcess(
      join(cacheDirectory, "go-member"),
      [cluster.nameServer, names.group, names.topic],
      goHome,
    )
    let sent = 0
    const round = Effect.fnUntraced(function* (count: number) {
      const bodies = numbers(count, sent)
      const first = (sent += count) - count
      const shares = () =>
        [
          ...ours.map(({ seen }) => texts(seen)),
          ...javas.map(({ deliveries }) => deliveries.map(({ text }) => text)),
          go.bodies,
        ].map((share) => share.filter((body) => Number(body) >= first))
      yield* send(names.topic, bodies, spread)
      yield* until(() => new Set(shares().flat()).size === count)
      // Time for a second member to get one, if it is going to.
      yield* Effect.sleep("2 seconds")
      return { bodies, shares: shares() }
    })
    yield* eventually(
      round(22),
      ({ shares }) => shares.flat().length === 22 && shares.every(({ length }) => length >= 4),
    )
    const { bodies, shares } = yield* round(2200)
    expect(sorted(shares.flat())).toEqual(bodies)
    expect(shares.map(({ length }) => length).toSorted()).toEqual([400, 400, 400, 500, 500])
    for (const each of ours) expect(yield* each.problems).toEqual([])
  }),
)

interface Joined {
  readonly count: () => number
  readonly leave: Effect.Effect<void>
}

/** One member stays while another joins and leaves ten times, under 1,000 messages a second. Gives how many were sent. */
const churn = Effect.fnUntraced(function* <E, R>(
  topic: string,
  log: ReadonlyArray<string>,
  joinGroup: Effect.Effect<Joined, E, R>,
) {
  const producer = yield* Producer.make({ group: unique("load") })
  let sent = 0
  let isLoading = true
  const resident = yield* joinGroup
  const batch = () =>
    numbers(50, (sent += 50) - 50).map((body) => ({ topic, body, orderKey: `key-${Number(body) % 50}` }))
  const load = yield* Effect.forkScoped(
    Effect.whileLoop({
      while: () => isLoading,
      body: () => Effect.delay(producer.sendBatch(batch()), 50),
      step: () => {},
    }),
  )
  for (let round = 0; round < 10; round++) {
    const guest = yield* joinGroup
    yield* until(() => guest.count() >= 200)
    yield* guest.leave
    const before = resident.count()
    yield* until(() => resident.count() >= before + 200)
  }
  isLoading = false
  yield* Fiber.join(load)
  yield* until(() => new Set(log).size === sent)
  yield* resident.leave
  return sent
})

const ourChurn = Effect.fnUntraced(function* (ordered: boolean) {
  const { names } = yield* setUp(4)
  const log: Array<string> = []
  const handler = ({ text }: ReceivedMessage) => Effect.map(Effect.sleep(5), () => log.push(text))
  const joinGroup = Effect.map(
    Effect.suspend(() => member({ ...names, ordered, handler, client: client() })),
    ({ close, handled }) => ({ count: () => handled.length, leave: close }),
  )
  return { log, sent: yield* churn(names.topic, log, joinGroup) }
})

check("ten joins and leaves miss nothing, and repeat no more than Java's do", () =>
  Effect.gen(function* () {
    const ours = yield* ourChurn(false)
    const { names } = yield* setUp(4)
    const peer = yield* javaPeer(cluster)
    const log: Array<string> = []
    const joinGroup = Effect.map(
      Effect.promise(() => peer.consume({ ...names, delayMillis: 5, onDelivery: ({ text }) => log.push(text) })),
      ({ deliveries, stop }) => ({ count: () => deliveries.length, leave: Effect.promise(stop) }),
    )
    const sent = yield* churn(names.topic, log, joinGroup)
    const repeats = { ours: ours.log.length - ours.sent, java: log.length - sent }
    console.log(`${version} duplicates: ours ${repeats.ours} in ${ours.sent}, Java ${repeats.java} in ${sent}`)
    expect(repeats.ours).toBeLessThanOrEqual(repeats.java)
  }),
)

check("ten joins and leaves keep every key in order, with no repeat", () =>
  Effect.gen(function* () {
    const { log, sent } = yield* ourChurn(true)
    const byKey = (bodies: ReadonlyArray<string>) => bodies.toSorted((a, b) => (Number(a) % 50) - (Number(b) % 50))
    expect(byKey(log)).toEqual(byKey(numbers(sent)))
  }),
)

check("consuming resumes within five seconds of a broker's return on another port", () =>
  Effect.gen(function* () {
    const { names } = yield* setUp(1)
    const members = [yield* member(names), yield* member({ ...names, group: unique("group"), ordered: true })]
    const broker = cluster.broker("broker-a")
    yield* send(names.topic, ["before"], toQueue(names.topic))
    yield* until(() => members.every(({ handled }) => handled.length === 1))
    // The broker writes its topics and messages to disk in the background.
    yield* Effect.sleep("2 seconds")
    yield* Effect.promise(() => broker.kill())
    yield* Effect.promise(() => broker.restart({ newPort: true }))
    const backAt = Date.now()
    yield* Effect.provide(send(names.topic, ["after"], toQueue(names.topic)), client())
    yield* until(() => members.every(({ handled }) => texts(handled).includes("after")))
    console.log(`${version} resumed ${Date.now() - backAt} ms after the broker registered`)
    expect(Date.now() - backAt).toBeLessThan(5000)
  }),
)

check("a backlog of 1 GB over 64 queues stays out of memory, and one stuck message stops no other", () =>
  Effect.gen(function* () {
    const { names, spread } = yield* setUp(32)
    const count = 65_536
    const body = Buffer.alloc(16 * 1024, "x")
    const producer = yield* Producer.make({ group: unique("load"), compression: "none", timeout: "60 seconds" })
    for (let first = 0; first < count; first += 512) {
      yield* producer.sendBatch(numbers(512, first).map((index) => ({ topic: names.topic, body, ...spread(index) })))
    }
    const held = Effect.map(
      Effect.andThen(
        Effect.sync(() => globalThis.gc?.()),
        Effect.sleep(200),
      ),
      () => {
        globalThis.gc?.()
        const { arrayBuffers, heapUsed } = process.memoryUsage()
        return arrayBuffers + heapUsed
      },
    )
    const before = yield* held
    const gate = yield* Deferred.make<void>()
    const end = yield* Deferred.make<void>()
    let handled = 0
    let peak = 0
    const sample = Effect.map(gauge("consumer_buffered_bytes"), (bytes) => (peak = Math.max(peak, bytes)))
    const handler = ({ queue, queueOffset }: ReceivedMessage) =>
      queueOffset === 0 && queue.queueId === 0 && queue.brokerName === "broker-a"
        ? Deferred.await(end)
        : Effect.map(Deferred.await(gate), () => handled++)
    yield* Consumer.make({ group: names.group }, Subscription.make(names.topic, handler))
    yield* eventually(sample, (bytes) => bytes > 2 ** 24)
    yield* Effect.repeat(Effect.delay(sample, 100), { times: 50 })
    const grown = (yield* held) - before
    yield* Deferred.succeed(gate, undefined)
    yield* eventually(sample, () => handled === count - 1)
    yield* Deferred.succeed(end, undefined)
    console.log(
      `${version} stalled: ${(peak / 2 ** 20).toFixed(1)} MiB buffered at most, memory grew ${(grown / 2 ** 20).toFixed(1)} MiB`,
    )
    expect(Math.max(peak, grown)).toBeLessThanOrEqual(64 * 2 ** 20)
  }),
)
