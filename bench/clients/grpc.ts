/** RocketMQ's official Node client, through a proxy. Arguments: the proxy's gRPC address, and the folder that has it installed. */
import { createRequire } from "node:module"
import { join } from "node:path"
import { type Job, jobs, makeBody, report } from "./protocol.ts"

interface Client {
  startup(): Promise<void>
  shutdown(): Promise<void>
  send(message: { readonly topic: string; readonly body: Buffer }): Promise<unknown>
  receive(count: number, invisibleMillis: number): Promise<Array<unknown>>
  ack(message: unknown): Promise<void>
}

const [endpoints, folder = ""] = process.argv.slice(2)
const { Producer, SimpleConsumer } = createRequire(join(folder, "index.js"))("rocketmq-client-nodejs") as Record<
  "Producer" | "SimpleConsumer",
  new (options: object) => Client
>
const common = { endpoints, namespace: "", requestTimeout: 20_000 }
const together = (count: number, work: () => Promise<void>): Promise<unknown> =>
  Promise.all(Array.from({ length: count }, work))
let producer: Client | undefined

const produce = async ({ count, inFlight, size, topics: [topic = ""] }: Job): Promise<void> => {
  if (producer === undefined) await (producer = new Producer(common)).startup()
  const body = makeBody(size)
  const latencies = new Float64Array(count)
  let next = 0
  const started = performance.now()
  await together(inFlight, async () => {
    for (let n = next++; n < count; n = next++) {
      const before = performance.now()
      await producer?.send({ topic, body })
      latencies[n] = performance.now() - before
    }
  })
  report(count, performance.now() - started, latencies)
}

const consume = async ({ count, group, topics: [topic = ""] }: Job): Promise<void> => {
  const consumer = new SimpleConsumer({
    ...common,
    consumerGroup: group,
    subscriptions: new Map([[topic, "*"]]),
    awaitDuration: 5000,
  })
  await consumer.startup()
  let seen = 0
  let started: number | undefined
  let isDone = false
  await together(8, async () => {
    while (!isDone) {
      const messages = await consumer.receive(32, 60_000)
      started ??= performance.now()
      await Promise.all(messages.map((message) => consumer.ack(message)))
      if ((seen += messages.length) < count || isDone) continue
      isDone = true
      report(seen, performance.now() - started)
    }
  })
  await consumer.shutdown()
}

for await (const job of jobs()) await (job.kind === "consume" ? consume(job) : produce(job))
