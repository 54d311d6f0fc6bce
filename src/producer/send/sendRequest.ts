import * as Effect from "effect/Effect"
import * as Features from "../../cluster/features.ts"
import { Heartbeat } from "../../cluster/Heartbeat.ts"
import * as LiteSupport from "../../cluster/liteSupport.ts"
import * as Address from "../../model/address.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import {
  type CallError,
  ConnectionError,
  ProtocolError,
  RequestTimeoutError,
  type UnsupportedFeatureError,
} from "../../model/errors.ts"
import { batchCapacity, encodeBatch } from "../../protocol/Batch.ts"
import { encodeProperty, Property } from "../../protocol/Properties.ts"
import type { Input, Output, ReplyInfo } from "../../protocol/Request.ts"
import { Send } from "../../protocol/requests/send.ts"
import { BufferPool, releasesBytes } from "../../remoting/bufferPool.ts"
import { makeCall } from "../../remoting/call.ts"
import { RemotingClient } from "../../remoting/RemotingClient.ts"
import { monotonicClock } from "../../runtime/background.ts"
import { Settings } from "../options.ts"
import type { Batch } from "./batch.ts"
import type { PendingMessage } from "./pendingMessage.ts"
import { asFifo, asNormal } from "./topicType.ts"

/** A broker's answer to a batch that it stored. */
export interface Stored {
  readonly reply: Output<typeof Send> & ReplyInfo
  /** One for each message. */
  readonly offsetIds: ReadonlyArray<string>
}

/** Makes one try at one batch. Undefined for one that was only written. */
export type SendRequest = (
  batch: Batch,
  timeout: number,
) => Effect.Effect<Stored | undefined, CallError | UnsupportedFeatureError>

// No broker has this topic, so none can make another from it.
const noAutoCreation = "NO_AUTO_CREATION"

// A socket can hold on to a body after its send has ended, when the caller is free to reuse its buffer.
const ownBody = ({ body, message }: PendingMessage): Uint8Array => (body === message.body ? Buffer.from(body) : body)

export const make = Effect.gen(function* () {
  const settings = yield* Settings
  const config = yield* ClientConfig
  const heartbeat = yield* Heartbeat
  const remoting = yield* RemotingClient
  const call = yield* makeCall
  const now = yield* monotonicClock
  const wait = encodeProperty(Property.Wait, String(settings.waitForStore))
  const pool = new BufferPool()
  const requireFeature = yield* LiteSupport.make
  const features = yield* Features.make

  /** `room` is the pool's memory that the body lies in, if it does. */
  const bodyOf = ({ first, messages, target }: Batch): { body: Uint8Array; room: Buffer | undefined } => {
    if (messages.length === 1) return { body: ownBody(first), room: undefined }
    // RocketMQ 5 gives CLUSTER only to single messages.
    const shared = encodeProperty(Property.Cluster, target.cluster)
    const items =
      first.sendQueue.route.topicType === "NORMAL"
        ? messages.map((one) => ({ body: one.body, flag: one.flag, properties: asNormal(one) }))
        : messages
    const room = releasesBytes.has(remoting.invoke) ? pool.take(batchCapacity(items, shared)) : undefined
    return { body: encodeBatch(items, shared, room), room }
  }

  const toRequest = ({ first, messages, target }: Batch, body: Uint8Array): Input<typeof Send> => {
    const isBatch = messages.length > 1
    const { topicType } = first.sendQueue.route
    const own = isBatch
      ? topicType === "FIFO"
        ? asFifo(first)
        : ""
      : topicType === "NORMAL"
        ? asNormal(first)
        : first.properties
    return {
      producerGroup: settings.wireGroup,
      topic: target.queue.topic,
      defaultTopic: settings.autoCreateKey ?? noAutoCreation,
      defaultTopicQueueNums: settings.autoCreateQueues,
      queueId: target.queue.queueId,
      sysFlag: first.sysFlag,
      bornTimestamp: Math.floor(first.bornAt),
      flag: isBatch ? 0 : first.flag,
      // RocketMQ 4 overwrites each message's properties with those in the batch's header.
      properties: own + wait,
      batch: isBatch,
      brokerName: target.queue.brokerName,
      body,
    }
  }

  const addressOf = ({ target }: Batch): string => {
    if (!config.vipChannel) return target.address
    const { host, port } = Address.split(target.address)
    return Address.join({ host, port: port - 2 })
  }

  const send = (batch: Batch, timeout: number): Effect.Effect<Stored | undefined, CallError> => {
    const address = addressOf(batch)
    const { first, messages } = batch
    const { body, room } = bodyOf(batch)
    if (!first.awaitsReply) {
      const written = Effect.as(remoting.oneway(address, Send.encode(toRequest(batch, body))), undefined)
      if (timeout >= config.requestTimeout) return written
      return Effect.timeoutOrElse(written, {
        duration: timeout,
        orElse: () => new RequestTimeoutError({ address, timeoutMillis: timeout }),
      })
    }
    return Effect.flatMap(call(address, Send, toRequest(batch, body), timeout), (reply) => {
      if (room !== undefined) pool.give(room)
      const offsetIds = reply.msgId.split(",")
      return offsetIds.length === messages.length
        ? Effect.succeed({ reply, offsetIds })
        : new ProtocolError({ address, cause: `it gave ${offsetIds.length} ids for ${messages.length} messages` })
    })
  }

  const prepareBroker = Effect.fnUntraced(
    function* ({ first, target }: Batch, timeout: number) {
      if (first.message.deliverAt !== undefined) yield* features.require(target.address, "timers", timeout)
      if (first.message.liteTopic !== undefined) yield* requireFeature(target.address, "lite topics", timeout)
      if (first.message.priority !== undefined) yield* requireFeature(target.address, "priority", timeout)
      if (first.plan.special?.kind !== "request") return
      yield* features.require(target.address, "requestReply", timeout)
      // The reply comes back through this broker, which must know this client by then.
      yield* heartbeat.ensure(target.address)
    },
    (effect, { target: { address } }) =>
      Effect.catchTag(effect, ["ConnectionError", "RequestTimeoutError", "ProtocolError", "BrokerError"], (cause) =>
        Effect.fail(new ConnectionError({ address, notSent: true, cause })),
      ),
  )

  const sendRequest: SendRequest = (batch, timeout) => {
    const { deliverAt, liteTopic, priority } = batch.first.message
    if ((deliverAt ?? liteTopic ?? priority) === undefined && batch.first.plan.special?.kind !== "request") {
      return send(batch, timeout)
    }
    const deadline = now() + timeout
    return Effect.flatMap(prepareBroker(batch, timeout), () => send(batch, deadline - now()))
  }
  return sendRequest
})
