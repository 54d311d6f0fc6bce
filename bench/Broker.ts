/** The broker that every client is measured on, and what the benchmark asks of it. */
import { Effect, Layer, ManagedRuntime, Stream } from "effect"
import { Producer, RocketMQ } from "effect-rocketmq"
import { Requests } from "effect-rocketmq/testing"
import { setTimeout } from "node:timers/promises"
import { makeCall } from "../src/remoting/call.ts"
import { startCluster, startProxy } from "../test/real/support/index.ts"
import type { Version } from "../test/real/support/Target.ts"
import { bodiesOf } from "./clients/protocol.ts"
import type { Addresses } from "./Worker.ts"

export interface Filling {
  readonly orders?: string | undefined
  readonly keys?: number | undefined
  readonly liteTopics?: number | undefined
}

export interface Broker extends Addresses {
  readonly address: string
  readonly createTopics: (count: number, queues: number, isLite?: boolean) => Promise<ReadonlyArray<string>>
  readonly fill: (topic: string, count: number, size: number, filling?: Filling) => Promise<void>
  /** Fails unless the topics hold exactly this many messages. */
  readonly expectStored: (topics: ReadonlyArray<string>, count: number) => Promise<void>
  readonly stop: () => Promise<void>
}

export const startBroker = async (withProxy: boolean, version: Version = "5.5.1"): Promise<Broker> => {
  const cluster = await startCluster({
    version,
    brokers: 1,
    jvmTuning: ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"],
    brokerConfig: {
      mappedFileSizeCommitLog: 1 << 30,
      mappedFileSizeConsumeQueue: 600_000,
      enablePropertyFilter: false,
      enableLmq: version === "5.5.1",
      enableMultiDispatch: version === "5.5.1",
    },
  })
  const proxy = withProxy ? await startProxy(cluster, { jvmTuning: ["-Xmx1g"] }) : undefined
  const runtime = ManagedRuntime.make(
    Layer.provideMerge(Producer.layer({ group: "filler" }), RocketMQ.layer({ nameServers: cluster.nameServer })),
  )
  const call = await runtime.runPromise(makeCall)
  const { address } = cluster.broker("broker-a")
  const queuesOf = new Map<string, number>()

  const createTopic = (topic: string, queues: number, isLite?: boolean): Effect.Effect<unknown, unknown> => {
    queuesOf.set(topic, queues)
    const layout = {
      readQueueNums: queues,
      writeQueueNums: queues,
      perm: 6,
      topicFilterType: "SINGLE_TAG",
      order: false,
      attributes: isLite ? "+message.type=LITE" : undefined,
    }
    return call(address, Requests.CreateTopic, { topic, defaultTopic: "TBW102", ...layout }, 60_000)
  }

  const storedIn = (topics: ReadonlyArray<string>): Promise<number> => {
    const queues = topics.flatMap((topic) =>
      Array.from({ length: queuesOf.get(topic) ?? 0 }, (_, queueId) => ({ topic, queueId })),
    )
    const ends = Effect.forEach(queues, (queue) => call(address, Requests.GetMaxOffset, queue, 30_000), {
      concurrency: 16,
    })
    return runtime.runPromise(Effect.map(ends, (all) => all.reduce((sum, { offset }) => sum + offset, 0)))
  }

  const expectStored: Broker["expectStored"] = async (topics, count) => {
    // The broker indexes a message a little after it acknowledges it, and the next client must not pay for that.
    for (let tries = 0; ; tries++) {
      const stored = await storedIn(topics)
      if (stored === count) return
      if (stored > count || tries === 1200)
        throw new Error(`${count} sends were acknowledged, but the broker has ${stored}`)
      await setTimeout(50)
    }
  }

  return {
    address,
    nameServer: cluster.nameServer,
    grpc: proxy?.grpcAddress ?? "",
    expectStored,
    createTopics: async (count, queues, isLite) => {
      const topics = Array.from({ length: count }, (_, index) => `bench-${queuesOf.size + index}`)
      await runtime.runPromise(Effect.forEach(topics, (topic) => createTopic(topic, queues, isLite)))
      const isRouted = Effect.retry(call(cluster.nameServer, Requests.GetRoute, { topic: topics.at(-1) ?? "" }), {
        times: 100_000,
      })
      await runtime.runPromise(isRouted)
      return topics
    },
    fill: async (topic, count, size, { keys, liteTopics, orders } = {}) => {
      const bodies = bodiesOf({ orders, size })
      const messageAt = (n: number) => ({
        topic,
        body: bodies[n % bodies.length]!,
        orderKey: keys ? `k${n % keys}` : undefined,
        liteTopic: liteTopics ? `l${n % liteTopics}` : undefined,
      })
      const send = Producer.use((producer) =>
        Stream.run(Stream.map(Stream.range(0, count - 1, 1024), messageAt), producer.sink),
      )
      await runtime.runPromise(send)
      await expectStored([topic], count)
    },
    stop: async () => {
      await runtime.dispose()
      await Promise.all([proxy?.stop(), cluster.stop()])
    },
  }
}
