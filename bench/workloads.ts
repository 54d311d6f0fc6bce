import type { ClientName } from "./Worker.ts"

export interface Workload {
  readonly title: string
  readonly kind: "send" | "batch" | "transaction" | "request" | "consume" | "keyed" | "latency" | "idle"
  /** Each client's messages in a round: about as many as it manages in two or three seconds. They run in this order. */
  readonly counts: Partial<Record<ClientName, number>>
  /** Messages before the first round, for Java and for ours as it comes. The rest get up to four rounds of them. */
  readonly warmUp?: number
  /** Each round is a new process, timed from its start. */
  readonly cold?: boolean
  readonly inFlight?: number
  /** Default: 1 KiB. */
  readonly size?: number
  /** The bodies are JSON orders, which a consumer decodes. */
  readonly json?: boolean
  /** The consumer does not decode them after all. */
  readonly isRaw?: boolean
  readonly liteTopics?: number
  /** Other work in each turn of the event loop. */
  readonly busyMillis?: number
  /** Default: one topic of 8 queues. */
  readonly topics?: number
  readonly queues?: number
  /** Clients reach the broker through a relay that adds this many milliseconds. */
  readonly roundTrip?: number
}

const k = 1000
const long = 1500 * k

export const workloads: Readonly<Record<string, Workload>> = {
  concurrent: {
    title: "Send, 256 in flight",
    kind: "send",
    inFlight: 256,
    warmUp: long,
    counts: {
      ours: 160 * k,
      autobatch: 160 * k,
      java: 64 * k,
      binary: 64 * k,
      go: 32 * k,
      grpc: 4 * k,
      unmerged: 48 * k,
      schema: 80 * k,
      traced: 64 * k,
    },
  },
  single: {
    title: "Send, one in flight",
    kind: "send",
    inFlight: 1,
    warmUp: 60 * k,
    counts: { ours: 6 * k, java: 6 * k, binary: 6 * k, go: 6 * k, grpc: 1.2 * k },
  },
  batch: {
    title: "Batches of 32, 8 in flight",
    kind: "batch",
    inFlight: 8,
    warmUp: long,
    counts: { ours: 192 * k, java: 192 * k, binary: 192 * k, go: 160 * k },
  },
  consume: {
    title: "Consume a backlog",
    kind: "consume",
    warmUp: long,
    counts: {
      ours: 384 * k,
      java: 384 * k,
      binary: 384 * k,
      go: 256 * k,
      grpc: 4 * k,
      bare: 384 * k,
      batched: 384 * k,
      stream: 384 * k,
      reader: 384 * k,
      pop: 64 * k,
      traced: 192 * k,
    },
  },
  typed: {
    title: "Consume a backlog of 260-byte JSON orders, decoded",
    kind: "consume",
    json: true,
    size: 260,
    warmUp: long,
    counts: { ours: 256 * k, java: 256 * k, batched: 256 * k },
  },
  consumeLargeRaw: {
    title: "Consume a backlog of 100 kB JSON orders, as bytes",
    kind: "consume",
    json: true,
    isRaw: true,
    size: 100_000,
    warmUp: 12 * k,
    counts: { ours: 6 * k, java: 6 * k },
  },
  consumeLarge: {
    title: "Consume a backlog of 100 kB JSON orders, decoded",
    kind: "consume",
    json: true,
    size: 100_000,
    warmUp: 6 * k,
    counts: { ours: 2 * k, java: 2 * k },
  },
  beside: {
    title: "Consume a backlog beside 2 ms of other work in each turn of the event loop",
    kind: "consume",
    busyMillis: 2,
    warmUp: 200 * k,
    counts: { ours: 96 * k, stream: 96 * k, reader: 96 * k },
  },
  keyed: {
    title: "Consume 10,000 keys in order, with a handler of 5 ms",
    kind: "keyed",
    warmUp: 8 * k,
    counts: { ours: 96 * k, java: 4 * k, ordered: 4 * k },
  },
  distant: {
    title: "Consume a backlog in 4 queues, with a round trip of 10 ms",
    kind: "consume",
    queues: 4,
    roundTrip: 10,
    warmUp: 300 * k,
    counts: { ours: 160 * k, java: 32 * k },
  },
  latency: {
    title: "Send to handler, 1,000 a second",
    kind: "latency",
    warmUp: 15 * k,
    counts: { ours: 4 * k, java: 4 * k },
  },
  firstSend: {
    title: "Process start to first acknowledged send",
    kind: "send",
    inFlight: 1,
    cold: true,
    counts: { ours: 1, java: 1 },
  },
  firstHandled: {
    title: "Process start to first handled message",
    kind: "consume",
    cold: true,
    counts: { ours: 1, java: 1 },
  },
  small: {
    title: "Send 100 B, 256 in flight",
    kind: "send",
    inFlight: 256,
    size: 100,
    warmUp: 400 * k,
    counts: { ours: 256 * k, java: 64 * k },
  },
  large: {
    title: "Send 100 kB of JSON, 256 in flight",
    kind: "send",
    inFlight: 256,
    json: true,
    size: 100_000,
    warmUp: 3 * k,
    counts: { ours: 1536, java: 1536 },
  },
  transaction: {
    title: "Transactions, 32 in flight",
    kind: "transaction",
    inFlight: 32,
    warmUp: 48 * k,
    counts: { ours: 12 * k, java: 12 * k },
  },
  request: {
    title: "Request and reply, 32 in flight",
    kind: "request",
    inFlight: 32,
    warmUp: 24 * k,
    counts: { ours: 8 * k, java: 8 * k },
  },
  ...Object.fromEntries(
    [100, 10_000].flatMap((liteTopics): Array<[string, Workload]> => {
      const common = { liteTopics, size: 260, warmUp: 40 * k, counts: { ours: 40 * k } }
      const over = `${liteTopics.toLocaleString("en")} lite topics`
      return [
        [`liteSend${liteTopics}`, { ...common, title: `Send to ${over}, 100 in flight`, kind: "send", inFlight: 100 }],
        [
          `liteConsume${liteTopics}`,
          { ...common, title: `Subscribe to ${over}, and consume their backlog`, kind: "consume" },
        ],
      ]
    }),
  ),
  liteConsumeFull: {
    title: "Subscribe to 10,000 lite topics, and consume 32 messages from each",
    kind: "consume",
    liteTopics: 10_000,
    size: 260,
    counts: { ours: 320 * k },
  },
  fibers: { title: "Send, 2,560 in flight", kind: "send", inFlight: 2560, warmUp: 600 * k, counts: { ours: 192 * k } },
  queues: {
    title: "Send to 640 queues, 256 in flight",
    kind: "send",
    inFlight: 256,
    queues: 640,
    warmUp: 600 * k,
    counts: { ours: 128 * k },
  },
  consumeFewerQueues: {
    title: "Consume a backlog in 64 queues",
    kind: "consume",
    queues: 64,
    warmUp: 600 * k,
    counts: { ours: 256 * k },
  },
  consumeQueues: {
    title: "Consume a backlog in 640 queues",
    kind: "consume",
    queues: 640,
    warmUp: 600 * k,
    counts: { ours: 256 * k },
  },
  fewerTopics: {
    title: "Send 260 bytes to 100 topics, 256 in flight",
    json: true,
    size: 260,
    kind: "send",
    inFlight: 256,
    topics: 100,
    queues: 1,
    warmUp: 96 * k,
    counts: { ours: 48 * k, java: 48 * k },
  },
  topics: {
    title: "Send 260 bytes to 1,000 topics, 256 in flight",
    json: true,
    size: 260,
    kind: "send",
    inFlight: 256,
    topics: 1000,
    queues: 1,
    warmUp: 96 * k,
    counts: { ours: 48 * k },
  },
  idle: { title: "An idle consumer", kind: "idle", counts: { ours: 0 } },
}
