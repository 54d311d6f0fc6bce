/** Thin and distant links on the fake, in virtual time, so that the shares of the link are exact and repeat. */
import { Context, Effect, Layer, Logger, Random, Stream } from "effect"
import { expect, it } from "vitest"
import { Consumer, Producer, Reader, RocketMQ, Subscription, Transport } from "../../src/index.ts"
import { FakeCluster, type FakeClusterOptions, TestRocketMQ } from "../../src/testing/index.ts"
import { Loop } from "../simulation/Loop.ts"

const topic = "orders"

interface Case {
  readonly kind: "send" | "ordered send" | "clustered" | "ordered" | "pop" | "reader"
  readonly bytesPerSecond: number
  readonly roundTrip: number
  /** Of a body. With `varies`, it is anything up to twice this. */
  readonly size: number
  readonly queues: number
  readonly varies?: boolean
  /** One in this many passes the filter. */
  readonly oneIn?: number
  readonly cluster?: FakeClusterOptions
}

/** Moves what the link carries in 20 seconds or so. `share` is the part of the link that carried something useful. */
const run = ({ bytesPerSecond, cluster: layout, kind, oneIn = 1, queues, roundTrip, size, varies }: Case) => {
  const loop = new Loop()
  const logs: Array<string> = []
  // A stored message has about this much beside its body.
  const overhead = kind.endsWith("send") ? 100 : 170
  const count = Math.ceil((bytesPerSecond * (oneIn > 1 ? 50 : 20)) / (size + overhead))
  const bodyOf = (index: number) => Buffer.alloc(varies ? 1 + ((index * 7919) % (2 * size)) : size, index)
  const moved = { up: 0, down: 0 }
  // As in the benchmark, starting up is left out.
  let firstAt = Infinity
  const note = () => (firstAt = Math.min(firstAt, loop.now))
  const counting = Layer.effect(
    Transport,
    Effect.map(Transport, (inner): Transport["Service"] => ({
      connect: (address, listener) =>
        Effect.map(
          inner.connect(address, {
            ...listener,
            onData: (chunk) => ((moved.down += chunk.length), listener.onData(chunk)),
          }),
          (link) => ({ write: (chunks) => (chunks.forEach(({ length }) => (moved.up += length)), link.write(chunks)) }),
        ),
    })),
  ).pipe(Layer.provide(FakeCluster.layerTransport))

  const send = Effect.gen(function* () {
    const producer = yield* Producer.make({ group: "shop", compression: "none" })
    for (let index = 0; index < count; index++) {
      yield* producer.sendAsync({ topic, body: bodyOf(index), orderKey: kind === "send" ? undefined : `${index % 64}` })
    }
    yield* producer.flush
    return (yield* (yield* FakeCluster).messages(topic)).length
  })

  const receive = Effect.gen(function* () {
    const tags = oneIn > 1 ? "wanted" : undefined
    if (kind === "reader") return yield* Stream.runCount(Stream.map(Reader.stream({ topic, tags, until: "end" }), note))
    let handled = 0
    const options = {
      group: "billing",
      ordered: kind === "ordered",
      delivery: kind === "pop" ? "pop" : "cluster",
    } as const
    yield* Consumer.make(
      options,
      Subscription.make(topic, () => Effect.sync(() => (note(), handled++)), { tags }),
    )
    yield* Effect.repeat(Effect.sleep(50), { until: () => handled >= count })
    return handled
  })

  const trial = Effect.gen(function* () {
    const cluster = yield* FakeCluster
    for (let index = 0, wanted = 0; !kind.endsWith("send") && wanted < count; index++) {
      const isWanted = (yield* Random.nextIntBetween(1, oneIn)) === 1
      const message = isWanted ? { body: bodyOf(wanted++), tag: "wanted" } : { body: "x", tag: "other" }
      yield* cluster.put({ topic, ...message, queue: { topic, brokerName: "broker-a", queueId: index % queues } })
    }
    yield* cluster.slowLink({ roundTrip, bytesPerSecond })
    const done = yield* kind.endsWith("send") ? send : receive
    const useful = count * (size + overhead)
    return {
      repeats: done - count,
      share: useful / (((loop.now - (firstAt === Infinity ? 0 : firstAt)) / 1000) * bytesPerSecond),
      waste: (kind.endsWith("send") ? moved.up : moved.down) / useful - 1,
      logs,
      health: yield* RocketMQ.health,
    }
  }).pipe(
    Effect.scoped,
    Effect.provide(
      TestRocketMQ.layer({ topics: { [topic]: { queues } }, maxBytes: 2 ** 31, ...layout }, { Transport: counting }),
    ),
    Effect.provide(
      Logger.layer([Logger.make(({ logLevel, message }) => logLevel !== "Info" && logs.push(String(message)))]),
    ),
  )
  const fiber = Effect.runForkWith(Context.merge(Context.empty(), loop.context))(Random.withSeed(trial, 1))
  loop.run(() => fiber.pollUnsafe() !== undefined, 600_000, Infinity)
  return Effect.runSync(fiber.pollUnsafe() ?? Effect.die("it did not end"))
}

const links = [
  { bytesPerSecond: 100_000, roundTrip: 1 },
  { bytesPerSecond: 100_000, roundTrip: 200 },
]
const kinds = ["send", "ordered send", "clustered", "ordered", "pop", "reader"] as const
const cases: ReadonlyArray<Case> = [
  ...kinds.flatMap((kind) => [
    ...links.map((link) => ({ kind, ...link, size: 1024, queues: 4 })),
    { kind, bytesPerSecond: 250_000, roundTrip: 100, size: 8192, queues: 32 },
    { kind, bytesPerSecond: 100_000, roundTrip: 100, size: 300_000, queues: 4 },
    // An ordered queue has one send request in flight, so it takes more of them to fill a long link.
    {
      kind,
      bytesPerSecond: 3_000_000,
      roundTrip: 200,
      size: 16_384,
      queues: kind === "ordered send" ? 8 : 4,
      varies: true,
    },
  ]),
  { kind: "clustered", bytesPerSecond: 1_000_000, roundTrip: 200, size: 1024, queues: 1 },
  {
    kind: "clustered",
    bytesPerSecond: 1_000_000,
    roundTrip: 200,
    size: 1024,
    queues: 2,
    cluster: { pageCacheBytes: 0 },
  },
  { kind: "clustered", bytesPerSecond: 250_000, roundTrip: 200, size: 2048, queues: 2, oneIn: 5 },
  { kind: "reader", bytesPerSecond: 100_000, roundTrip: 200, size: 4096, queues: 1, oneIn: 60 },
]

it.for(cases.map((one) => [JSON.stringify(one), one] as const))(
  "fills the link, and moves each byte once: %s",
  { timeout: 60_000 },
  ([, one]) => {
    const { share, waste, ...rest } = run(one)
    expect(rest).toEqual({ repeats: 0, logs: [], health: { ok: true, canSend: true, canConsume: true, problems: [] } })
    expect(share).toBeGreaterThan(0.8)
    expect(waste).toBeLessThan(0.1)
  },
)
