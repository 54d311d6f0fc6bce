import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Layer from "effect/Layer"
import * as Result from "effect/Result"
import type { Heartbeat } from "../cluster/Heartbeat.ts"
import type { RouteCache } from "../cluster/RouteCache.ts"
import { ClientConfig } from "../model/ClientConfig.ts"
import type { Health } from "../model/Health.ts"
import type { Namespace } from "../naming/Namespace.ts"
import { encodeTrace, type TraceRecord } from "../protocol/Trace.ts"
import type { RemotingClient } from "../remoting/RemotingClient.ts"
import { Fifo } from "../runtime/fifo.ts"
import { oncePer } from "../runtime/layers.ts"
import { finishWithin } from "../runtime/shutdown.ts"
import { Supervisor } from "../runtime/supervisor.ts"
import { checkOptions, Settings } from "./options.ts"
import type { QueueSelector } from "./QueueSelector.ts"
import { SendObserver } from "./send/observer.ts"
import * as Sender from "./send/sender.ts"

/** What `MessageTrace` provides. */
export interface MessageTraceService {
  readonly enabled: boolean
  /** Never waits and never fails: a record for which there is no room is dropped. */
  readonly record: (record: TraceRecord) => void
}

/** What brokers call their region unless they are told otherwise. */
export const defaultRegion = "DefaultRegion"

const group = "_INNER_TRACE_PRODUCER"
const maxRecords = 10_000
const gatherFor = "200 millis"
const closeMillis = 2000
// In characters, of up to 3 bytes each: the keys must fit a message's 32 KiB of properties.
const maxKeysLength = 10_000
const maxBodyLength = 128 * 1024
const unobserved = SendObserver.of({ onRefused: () => {}, onRequest: () => {}, onRetry: () => {}, onEnd: () => {} })

const make = Effect.gen(function* () {
  const { traceTopic: topic, shutdownTimeout } = yield* ClientConfig
  if (topic === undefined) return MessageTrace.of({ enabled: false, record: () => {} })

  const settings = yield* Effect.orDie(checkOptions({ group, autoCreateTopics: false }, (name) => name))
  const supervisor = yield* Supervisor.make("MessageTrace")
  const sender = yield* Effect.provide(
    Sender.make,
    Context.make(Settings, settings).pipe(Context.add(SendObserver, unobserved), Context.add(Supervisor, supervisor)),
  )
  const records = new Fifo<TraceRecord>()
  const hasRecords = yield* Latch.make(false)
  let dropping = false

  const sendSome = Effect.gen(function* () {
    const keys = new Set<string>()
    let keysLength = 0
    let body = ""
    while (keysLength < maxKeysLength && body.length < maxBodyLength) {
      const record = records.shift()
      if (record === undefined) break
      body += encodeTrace(record)
      for (const key of [record.messageId, ...(record.keys ?? [])]) {
        if (keys.has(key) || key.length > 256 || (keysLength >= maxKeysLength && key !== record.messageId)) continue
        keys.add(key.replaceAll("\x01", ""))
        keysLength += key.length + 1
      }
    }
    const sent = yield* Effect.result(
      sender.send({ topic, body, keys: [...keys] }, { mode: "Async", timeout: settings.timeout }),
    )
    if (Result.isFailure(sent) && !dropping) {
      yield* Effect.logWarning(
        `Message trace records are being dropped; check traceTopicEnable on the brokers. ${sent.failure.message}`,
      )
    }
    dropping = Result.isFailure(sent)
  })
  const sendAll = Effect.whileLoop({ while: () => records.size > 0, body: () => sendSome, step: () => {} })

  const gather = hasRecords.await.pipe(Effect.andThen(Effect.sleep(gatherFor)), Effect.andThen(hasRecords.close))
  yield* supervisor.fork("the sending of records", Effect.forever(Effect.andThen(gather, sendAll)))
  yield* Effect.addFinalizer(() =>
    finishWithin(Math.min(closeMillis, shutdownTimeout), Effect.andThen(sendAll, sender.drained)),
  )

  return MessageTrace.of({
    enabled: true,
    record: (record) => {
      if (records.size < maxRecords) records.push(record)
      hasRecords.openUnsafe()
    },
  })
})

/** RocketMQ's own message trace, which its dashboard and `mqadmin queryMsgTraceById` show. Off unless `messageTrace` is set. */
export class MessageTrace extends Context.Service<MessageTrace, MessageTraceService>()("effect-rocketmq/MessageTrace") {
  /** Sends the records in the background, as ClientConfig asks. */
  static readonly layer: Layer.Layer<
    MessageTrace,
    never,
    ClientConfig | Namespace | RemotingClient | RouteCache | Heartbeat | QueueSelector | Health
  > = oncePer([ClientConfig], Layer.effect(MessageTrace, make))
}
