/** The broker that every client is measured on, and what the benchmark asks of it. */
import { Effect, Layer, ManagedRuntime } from "effect"
import { Producer, RocketMQ } from "effect-rocketmq"
import { Requests } from "effect-rocketmq/testing"
import { setTimeout } from "node:timers/promises"
import { makeCall } from "../src/remoting/call.ts"
import { startCluster, startProxy } from "../test/real/support/index.ts"
import { makeBody } from "./clients/protocol.ts"
import type { Addresses } from "./Worker.ts"

export interface Broker extends Addresses {
  readonly address: string
  readonly createTopics: (count: number, queues: number) => Promise<ReadonlyArray<string>>
  readonly fill: (topic: string, count: number, size: number) => Promise<void>
  /** Fails unless the topics hold exactly this many messages. */
  readonly expectStored: (topics: ReadonlyArray<string>, count: number) => Promise<void>
  readonly stop: () => Promise<void>
}

export const startBroker = async (withProxy: boolean): Promise<Broker> => {
  const cluster = await startCluster({
    version: "5.5.1",
    brokers: 1,
    jvmTuning: ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"],
    brokerConfig: {
      mappedFileSizeCommitLog: 1 << 30,
      mappedFileSizeConsumeQueue: 600_000,
      enablePropertyFilter: false,
    },
  })
  const proxy = withProxy ? await startProxy(cluster, { jvmTuning: ["-Xmx1g"] }) : undefined
  const runtime = ManagedRuntime.make(
    Layer.provideMerge(Producer.layer({ group: "filler" }), RocketMQ.layer({ nameServers: cluster.nameServer })),
  )
  const call = await runtime.runPromise(makeCall)
  const { address } = cluster.broker("broker-a")
  const queuesOf = new Map<string, number>()

  const createTopic = (topic: string, queues: number): Effect.Effect<unknown, unknown> => {
    queuesOf.set(topic, queues)
    const layout = {
      readQueueNums: queues,
      writeQueueNums: queues,
      perm: 6,
      topicFilterType: "SINGLE_TAG",
      order: false,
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
    createTopics: async (count, queues) => {
      const topics = Array.from({ length: count }, (_, index) => `bench-${queuesOf.size + index}`)
      await runtime.runPromise(Effect.forEach(topics, (topic) => createTopic(topic, queues)))
      const isRouted = Effect.retry(call(cluster.nameServer, Requests.GetRoute, { topic: topics.at(-1) ?? "" }), {
        times: 100_000,
      })
      await runtime.runPromise(isRouted)
      return topics
    },
    fill: async (topic, count, size) => {
      const body = makeBody(size)
      const send = Producer.use((producer) =>
        Effect.andThen(
          Effect.replicateEffect(producer.sendAsync({ topic, body }), count, { discard: true }),
          producer.flush,
        ),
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
