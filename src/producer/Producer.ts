import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Result from "effect/Result"
import type * as Scope from "effect/Scope"
import { ClientConfig } from "../model/ClientConfig.ts"
import {
  ClientClosedError,
  type DuplicateGroupError,
  type InvalidConfigError,
  InvalidMessageError,
  type InvalidNameError,
} from "../model/errors.ts"
import type { Health } from "../model/Health.ts"
import type { Message, SendResult } from "../model/Message.ts"
import * as Metrics from "../model/Metrics.ts"
import { millisOption } from "../model/options.ts"
import { finishWithin } from "../model/shutdown.ts"
import * as Topic from "../model/Topic.ts"
import { isTracing } from "../model/Tracing.ts"
import { Namespace } from "../naming/Namespace.ts"
import { Validators } from "../naming/Validators.ts"
import { type Accepted, AsyncBuffer } from "./AsyncBuffer.ts"
import * as CheckBacks from "./CheckBacks.ts"
import { BatchSendError, type RefusedError, type SendFailure } from "./errors.ts"
import type { MessageTrace } from "./MessageTrace.ts"
import type { SendPlan } from "./Outgoing.ts"
import { checkOptions, type ProducerOptions } from "./ProducerOptions.ts"
import { ProducerRegistry } from "./ProducerRegistry.ts"
import type { ProducerService, SendOptions } from "./ProducerService.ts"
import { makeRecall } from "./recall.ts"
import * as Replies from "./Replies.ts"
import { makeRunTransaction } from "./runTransaction.ts"
import * as Sender from "./Sender.ts"
import type { CommunicationMode } from "./SendPolicy.ts"
import { makeSink } from "./sink.ts"
import { makeObserver, withSendSpan } from "./telemetry.ts"
import type * as Transaction from "./Transaction.ts"

/** What opening a producer can fail with. */
export type ProducerStartError = InvalidConfigError | InvalidNameError | DuplicateGroupError

/** What a producer needs, all of which `RocketMQ.layer` provides. */
export type ProducerServices = Sender.SenderServices | Health | Validators | ProducerRegistry | MessageTrace

type CheckServices<C> = C extends Transaction.Check<infer R> ? R : never
type Send = (message: Message) => Effect.Effect<SendResult | undefined, SendFailure>

const make = Effect.fnUntraced(function* <R>(
  options: ProducerOptions<Transaction.Check<R>>,
): Effect.fn.Return<ProducerService, ProducerStartError, ProducerServices | Scope.Scope | R> {
  const config = yield* ClientConfig
  const { wrap } = yield* Namespace
  const validators = yield* Validators
  yield* validators.checkGroup(options.group, "producer")
  yield* validators.checkGroup(wrap(options.group))
  const settings = yield* checkOptions(options, wrap(options.group))
  if (settings.autoCreateKey !== undefined) yield* validators.checkTopic(settings.autoCreateKey)

  const observer = yield* makeObserver(settings)
  const buffer = new AsyncBuffer(settings)
  yield* Effect.addFinalizer(() => buffer.interrupt)
  yield* Metrics.observe(
    Metrics.sendBufferedBytes,
    { client: config.clientId, group: settings.group },
    () => buffer.bytes,
  )
  const sender = yield* Sender.make(settings, observer)
  let closing = false

  const counted = <E extends SendFailure>(error: E): E => {
    observer.countFailure(error)
    return error
  }

  /** The message with wire names, if it may be sent. */
  const check = (message: Message): Effect.Effect<Message, InvalidNameError | InvalidMessageError> =>
    Effect.flatMapEager(
      Effect.mapErrorEager(validators.checkMessage(message), counted),
      (): ReturnType<typeof check> => {
        const { queue } = message
        const topic = wrap(message.topic)
        if (queue !== undefined && wrap(queue.topic) !== topic) {
          return new InvalidMessageError({
            field: "queue",
            reason: `it belongs to ${queue.topic}, not ${message.topic}`,
          })
        }
        if (topic === message.topic) return Effect.succeed(message)
        return Effect.as(validators.checkTopic(topic), { ...message, topic, queue: queue && { ...queue, topic } })
      },
    )

  const admit = (message: Message): Effect.Effect<Message, RefusedError> =>
    closing ? new ClientClosedError() : check(message)

  /** Sends a message that `admit` turned into `wired`, through the interceptors and the span if there are any. */
  const deliver = (message: Message, wired: Message, plan: SendPlan): Effect.Effect<SendResult, SendFailure> =>
    Effect.withFiber((fiber) => {
      const tracing = isTracing(fiber)
      if (!tracing && settings.interceptors.length === 0) return sender.send(wired, plan)
      const bare: Send = (changed) =>
        Effect.flatMap(
          Effect.suspend(() => check(changed)),
          (checked) => sender.send(checked, plan),
        )
      const traced: Send = tracing ? (changed) => withSendSpan(config, changed, bare) : bare
      const chain = settings.interceptors.reduceRight<Send>(
        (next, interceptor) => (changed) => interceptor(changed, next, plan.mode),
        traced,
      )
      return chain(message)
      // Only Oneway has no result, and nothing reads that one.
    }) as Effect.Effect<SendResult, SendFailure>

  const sendWith = (message: Message, plan: SendPlan): Effect.Effect<SendResult, SendFailure> =>
    Effect.suspend(() => Effect.flatMapEager(admit(message), (wired) => deliver(message, wired, plan)))

  const plans = {
    Sync: Effect.succeed<SendPlan>({ mode: "Sync", timeout: settings.timeout }),
    Async: Effect.succeed<SendPlan>({ mode: "Async", timeout: settings.timeout }),
    Oneway: Effect.succeed<SendPlan>({ mode: "Oneway", timeout: settings.timeout }),
  }
  const planFor = (
    mode: CommunicationMode,
    own: SendOptions | undefined,
  ): Effect.Effect<SendPlan, InvalidMessageError> =>
    own?.timeout === undefined
      ? plans[mode]
      : Effect.mapBoth(millisOption("timeout", own.timeout), {
          onSuccess: (timeout) => ({ mode, timeout }),
          onFailure: ({ field, reason }) => new InvalidMessageError({ field, reason }),
        })

  const send: ProducerService["send"] = (message, own) =>
    Effect.flatMapEager(planFor("Sync", own), (plan) => sendWith(message, plan))

  const sendAsync = (given: Message, own?: SendOptions): Effect.Effect<Accepted, RefusedError> =>
    Effect.flatMap(planFor("Async", own), (plan) => {
      // The caller may reuse its buffer as soon as this returns.
      const message = given.body instanceof Uint8Array ? { ...given, body: Buffer.from(given.body) } : { ...given }
      return Effect.flatMapEager(admit(message), (wired) =>
        buffer.submit(deliver(message, wired, plan), sizeOf(message)),
      )
    })

  const sendBatch: ProducerService["sendBatch"] = Effect.fnUntraced(function* (messages, own) {
    const plan = { ...(yield* planFor("Sync", own)), batch: messages }
    const sends = yield* Effect.forEach(messages, (message, index) =>
      Effect.mapBothEager(admit(message), {
        onSuccess: (wired) => Effect.result(deliver(message, wired, plan)),
        onFailure: (error) =>
          error._tag === "InvalidMessageError"
            ? new InvalidMessageError({
                field: error.field,
                reason: `in message ${index} of the batch, ${error.reason}`,
                cause: error.cause,
              })
            : error,
      }),
    )
    const results = yield* Effect.all(sends, { concurrency: "unbounded" })
    return results.every(Result.isSuccess)
      ? results.map(({ success }) => success)
      : yield* new BatchSendError({ results })
  })

  const checkBacks = yield* CheckBacks.make(settings, options.transactions ?? [])
  const transaction = yield* makeRunTransaction(settings, checkBacks, sendWith)
  const replies = yield* Replies.make(settings, sender.nextId, sendWith)
  const recall = yield* makeRecall(settings)
  const registry = yield* ProducerRegistry
  yield* registry.register(settings.wireGroup, {
    checkTransaction: checkBacks.answer,
    receiveReply: replies.receive,
  })

  yield* Effect.addFinalizer(() => {
    closing = true
    buffer.close()
    return finishWithin(config.shutdownTimeout, Effect.andThen(buffer.settled, sender.drained))
  })
  const whileOpen = <A, E>(effect: Effect.Effect<A, E>): Effect.Effect<A, E | ClientClosedError> =>
    Effect.suspend((): Effect.Effect<A, E | ClientClosedError> => (closing ? new ClientClosedError() : effect))

  return {
    send,
    publish: (topic, value, fields, own) => Effect.suspend(() => send(Topic.message(topic, value, fields), own)),
    sendAsync,
    sendOneway: (message, own) =>
      Effect.flatMap(planFor("Oneway", own), (plan) => sendWith(message, plan)).pipe(
        Effect.asVoid,
        // Stored at all is as much as Oneway promises.
        Effect.catchTag("NotDurableError", () => Effect.void),
      ),
    sendBatch,
    flush: buffer.flush,
    sink: makeSink(sendAsync),
    transaction,
    request: replies.request,
    reply: (request, body) => whileOpen(replies.reply(request, body)),
    recall: (handle) => whileOpen(recall(handle)),
  }
})

const sizeOf = ({ body, keys, properties, tag }: Message): number => {
  let size = Buffer.byteLength(body) + (tag?.length ?? 0)
  for (const key of keys ?? []) size += key.length
  for (const name in properties) size += name.length + (properties[name]?.length ?? 0)
  return size
}

/** Sends messages as one producer group. Closing it waits for the sends that it has accepted. */
export class Producer extends Context.Service<Producer, ProducerService>()("effect-rocketmq/Producer") {
  /** A producer that lasts as long as the scope, for a second one beside the Layer's. */
  static readonly make = make as <C extends Transaction.Check<unknown> = never>(
    options: ProducerOptions<C>,
  ) => Effect.Effect<ProducerService, ProducerStartError, ProducerServices | Scope.Scope | CheckServices<C>>

  static readonly layer = <C extends Transaction.Check<unknown> = never>(
    options: ProducerOptions<C>,
  ): Layer.Layer<Producer, ProducerStartError, ProducerServices | Exclude<CheckServices<C>, Scope.Scope>> =>
    Layer.effect(Producer, Producer.make(options))
}
