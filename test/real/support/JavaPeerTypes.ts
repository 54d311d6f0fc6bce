import type { JvmOptions } from "./Jvm.ts"
import type { Target } from "./Target.ts"

export interface JavaPeerOptions extends Target, JvmOptions {
  readonly namespace?: string
  readonly credentials?: { readonly accessKey: string; readonly secretKey: string }
}

export interface JavaQueue {
  readonly topic: string
  readonly brokerName: string
  readonly queueId: number
}

export type JavaCompression = "ZLIB" | "LZ4" | "ZSTD"

export interface JavaMessage {
  readonly topic: string
  readonly body: string | Uint8Array
  readonly tag?: string
  readonly keys?: ReadonlyArray<string>
  readonly properties?: Readonly<Record<string, string>>
  readonly flag?: number
  readonly delayLevel?: number
  /** Picks the queue with Java's `SelectMessageQueueByHash`. */
  readonly orderKey?: string
  /** For a body from 4 KiB. 4.9.3 has only `ZLIB`, the default. */
  readonly compression?: JavaCompression
}

export interface JavaSendResult {
  readonly messageId: string
  readonly offsetMessageId: string
  readonly queue: JavaQueue
  readonly queueOffset: number
}

export interface JavaReceived {
  readonly messageId: string
  readonly topic: string
  readonly tag?: string
  readonly keys: ReadonlyArray<string>
  /** All of them, RocketMQ's own included. */
  readonly properties: Readonly<Record<string, string>>
  readonly flag: number
  readonly body: Buffer
  readonly text: string
}

/** One call of a Java handler. */
export interface JavaDelivery extends JavaReceived {
  readonly queue: JavaQueue
  readonly queueOffset: number
  readonly sysFlag: number
  readonly reconsumeTimes: number
  /** Whether the handler reported a failure, as `failFirst` asks. */
  readonly failed: boolean
  /** Milliseconds since the epoch, with a fraction. */
  readonly startedAt: number
  readonly endedAt: number
}

export interface JavaConsumerOptions {
  readonly group: string
  readonly topic: string
  /** A tag expression such as `a || b`. Default `*`. */
  readonly tags?: string
  readonly sql?: string
  /** Default `earliest`. */
  readonly from?: "earliest" | "latest"
  readonly orderly?: boolean
  readonly broadcast?: boolean
  /** Default `averagely`. */
  readonly allocation?: "averagely" | "byCircle" | "consistentHash"
  /** How long the handler takes. */
  readonly delayMillis?: number
  /** Fails this many attempts of each message. */
  readonly failFirst?: number
  readonly maxReconsumeTimes?: number
  /** Handler threads. Java's default is 20. */
  readonly threads?: number
  /** The part of the client id after `@`, which sets this member's place in an allocation. */
  readonly instanceName?: string
  /** Answers each message as a request, with this text followed by the request's body. */
  readonly replyPrefix?: string
  readonly onDelivery?: (delivery: JavaDelivery) => void
}

export interface JavaConsumer {
  readonly clientId: string
  /** Every call of the handler so far, in the order in which they ended. */
  readonly deliveries: ReadonlyArray<JavaDelivery>
  /** Waits for that many deliveries, or until the test holds. Fails after `timeoutMillis` (default 60,000). */
  readonly waitFor: (
    until: number | ((deliveries: ReadonlyArray<JavaDelivery>) => boolean),
    timeoutMillis?: number,
  ) => Promise<ReadonlyArray<JavaDelivery>>
  /** The queues of its topic that it owns now, sorted. */
  readonly assignments: () => Promise<ReadonlyArray<JavaQueue>>
  /** Java's `shutdown`: commits and leaves the group. */
  readonly stop: () => Promise<void>
}

/** RocketMQ's Java client in a JVM of its own. A Java exception rejects the call with its stack trace. */
export interface JavaPeer {
  /** Creates the topic on every master, with `queues` on each (default 4), and waits for its route. */
  readonly createTopic: (topic: string, queues?: number) => Promise<void>
  readonly send: (message: JavaMessage) => Promise<JavaSendResult>
  /** One synchronous send after another. */
  readonly sendAll: (messages: ReadonlyArray<JavaMessage>) => Promise<ReadonlyArray<JavaSendResult>>
  /** One batch request. */
  readonly sendBatch: (messages: ReadonlyArray<JavaMessage>) => Promise<ReadonlyArray<JavaSendResult>>
  /** Sends a request and gives its reply. */
  readonly request: (message: JavaMessage, timeoutMillis?: number) => Promise<JavaReceived>
  /** Starts a push consumer, as a client of its own. */
  readonly consume: (options: JavaConsumerOptions) => Promise<JavaConsumer>
  /** Starts a lite pull consumer, which takes its share of the queues and is never polled. */
  readonly joinLitePull: (options: { readonly group: string; readonly topic: string }) => Promise<void>
  /** Runs the client's own codec. */
  readonly compress: (type: JavaCompression, body: Uint8Array) => Promise<Buffer>
  readonly decompress: (type: JavaCompression, body: Uint8Array) => Promise<Buffer>
  /** Kills the JVM. A consumer that should commit first needs its own `stop`. */
  readonly stop: () => Promise<void>
}
