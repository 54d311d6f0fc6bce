import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import type { Heartbeat } from "../../cluster/Heartbeat.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import * as Background from "../../runtime/background.ts"
import type { ClientConfig } from "../../model/ClientConfig.ts"
import { ClientClosedError, ConnectionError } from "../../model/errors.ts"
import type { Message, SendResult } from "../../model/Message.ts"
import { Namespace } from "../../naming/Namespace.ts"
import { type Codec, codecFlag, compress } from "../../protocol/Compression.ts"
import type { RemotingClient } from "../../remoting/RemotingClient.ts"
import { makeConclude } from "./sendResult.ts"
import * as Courier from "./sendRequest.ts"
import { Destination } from "./publishRoute.ts"
import type { SendFailure } from "../errors.ts"
import { Ledger } from "./pendingMessages.ts"
import * as MessageIds from "./messageIds.ts"
import { Outbox, type OutboxOwner } from "./sendQueue.ts"
import { type Outcome, Outgoing, type Resume, type SendPlan } from "./pendingMessage.ts"
import type { ProducerSettings } from "../options.ts"
import { QueueSelector } from "../QueueSelector.ts"
import * as Retrier from "./retry.ts"
import { Windows } from "./flowControl.ts"

/** The one path that every message takes, in every mode. It takes checked messages, with wire names. */
export interface Sender {
  readonly send: (message: Message, plan: SendPlan) => Effect.Effect<SendResult | undefined, SendFailure>
  /** The inside of `send`, for a callback effect of the caller's own. It gives what to do on interruption. */
  readonly start: (message: Message, plan: SendPlan, resume: Resume) => Effect.Effect<void> | void
  /** `send` for many messages, without a fiber each. */
  readonly sendAll: (
    messages: ReadonlyArray<Message>,
    plan: SendPlan,
  ) => Effect.Effect<ReadonlyArray<Outcome>, ClientClosedError>
  readonly nextId: () => string
  /** Ends when no message is on its way. */
  readonly drained: Effect.Effect<void>
}

/** For metrics, health and the message trace. */
export interface SendObserver {
  readonly onRequest: (latency: number) => void
  readonly onRetry: () => void
  readonly onEnd: (message: Outgoing, outcome: Outcome) => void
}

export type SenderServices = ClientConfig | Namespace | RemotingClient | RouteCache | Heartbeat | QueueSelector

const maxOutboxes = 10_000
// As many as Node has threads for; each compression in progress holds about 256 KiB.
const maxCompressions = 4

const logDefect = Effect.catchDefect((defect) => Effect.logError("A send could not be concluded", defect))

export const make = Effect.fnUntraced(function* (
  settings: ProducerSettings,
  observer: SendObserver,
): Effect.fn.Return<Sender, never, SenderServices | Scope.Scope> {
  const { unwrap } = yield* Namespace
  const routes = yield* RouteCache
  const background = yield* Background.make
  const courier = yield* Courier.make(settings)
  const nextId = yield* MessageIds.make
  const ledger = new Ledger(background, unwrap, observer.onEnd)
  const retry = Retrier.make(settings, background, ledger, observer.onRetry)
  const conclude = yield* makeConclude(settings, background, ledger, retry, observer.onRequest)
  const windows = new Windows(background)
  const compressing = Semaphore.makeUnsafe(maxCompressions)
  const outboxes = new Map<string, Outbox>()
  let closed = false
  yield* Effect.addFinalizer(() =>
    Effect.sync(() => {
      closed = true
      ledger.close()
    }),
  )

  const owner: OutboxOwner = {
    background,
    windows,
    selector: yield* QueueSelector,
    startClock: (message) => ledger.watch(message),
    fail: (message, cause) => ledger.fail(message, cause),
    noBroker: (message, brokerName) => {
      const cause = "the topic's route has no master there that takes writes"
      retry([message], brokerName, new ConnectionError({ address: brokerName, notSent: true, cause }))
    },
    dispatch: (parcel, done) => {
      const { first, messages, target } = parcel
      const started = background.now()
      let deadline = Retrier.hasOtherBroker(first, target.queue.brokerName) ? started + settings.tryTimeout : Infinity
      for (const message of messages) {
        if (message.state !== "Done") message.state = "InFlight"
        message.deadline = Math.min(message.deadline, started + message.plan.timeout)
        deadline = Math.min(deadline, message.deadline)
      }
      if (messages.length > 1) parcel.keepProven(started)
      const attempt = Effect.suspend(() => courier(parcel, deadline - started))
      // Not as the fiber's result or by an observer: V8 lets what those refer to outlive the fiber.
      background.fork(
        Effect.map(Effect.exit(attempt), (exit) => {
          windows.release(target.address, parcel.bytes)
          try {
            conclude(parcel, background.now() - started, exit)
          } catch (defect) {
            // From a swapped service. Nothing else would ever end these.
            for (const message of [...messages, ...parcel.heldBack]) ledger.fail(message, Cause.die(defect))
            throw defect
          } finally {
            done()
          }
          if (first.awaitsReply && Exit.isSuccess(exit)) windows.hurry(messages.length)
        }).pipe(logDefect),
      )
    },
  }

  const outboxFor = (topic: string): Outbox => {
    let outbox = outboxes.get(topic)
    if (outbox !== undefined) return outbox
    if (outboxes.size >= maxOutboxes && outboxes.size % 1000 === 0) {
      const inUse = ledger.outboxesInUse
      for (const [name, candidate] of outboxes) if (!inUse.has(candidate)) outboxes.delete(name)
    }
    outbox = new Outbox(new Destination(topic, { routes, settings, unwrap, now: background.now }), owner)
    outboxes.set(topic, outbox)
    return outbox
  }

  const shrink = (message: Outgoing, codec: Codec): void => {
    background.fork(compressing.withPermit(compress(codec, message.body))).addObserver((exit) => {
      if (Exit.isFailure(exit)) return ledger.fail(message, exit.cause)
      if (message.state === "Done") return
      if (exit.value.length < message.body.length) {
        message.body = exit.value
        message.sysFlag |= codecFlag[codec]
      }
      message.state = "Ready"
      message.outbox.resume(message)
    })
  }

  const abandon = (message: Outgoing): void => {
    message.abandoned = true
    if (message.state !== "InFlight") ledger.giveUp(message, "its caller was interrupted")
  }

  const submit = (message: Message, plan: SendPlan, bornAt: number, resume: Resume): Outgoing => {
    const outbox = outboxFor(message.topic)
    const outgoing = new Outgoing(message, nextId(bornAt), outbox, plan, settings, bornAt, resume)
    const codec = outgoing.body.length >= settings.compressionThreshold ? settings.compression : "none"
    if (codec !== "none") outgoing.state = "Held"
    ledger.add(outgoing)
    outbox.add(outgoing)
    if (codec !== "none") shrink(outgoing, codec)
    return outgoing
  }

  const start: Sender["start"] = (message, plan, resume) => {
    if (closed) return resume(Exit.fail(new ClientClosedError()))
    const outgoing = submit(message, plan, background.epochMillis(), resume)
    return Effect.sync(() => abandon(outgoing))
  }

  return {
    nextId: () => nextId(background.epochMillis()),
    drained: ledger.drained,
    start,
    send: (message, plan) => Effect.callback((resume) => start(message, plan, resume)),
    sendAll: (messages, plan) =>
      Effect.callback((resume) => {
        if (closed) return resume(new ClientClosedError())
        const outcomes: Array<Outcome> = []
        let left = messages.length
        if (left === 0) return resume(Effect.succeed(outcomes))
        const bornAt = background.epochMillis()
        const all = messages.map((message, index) =>
          submit(message, plan, bornAt, (outcome) => {
            outcomes[index] = outcome
            if (--left === 0) resume(Effect.succeed(outcomes))
          }),
        )
        return Effect.sync(() => all.forEach(abandon))
      }),
  }
})
