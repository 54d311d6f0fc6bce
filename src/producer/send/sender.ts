import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import * as Semaphore from "effect/Semaphore"
import { RouteCache } from "../../cluster/RouteCache.ts"
import { ClientClosedError, RequestTimeoutError } from "../../model/errors.ts"
import type { Message } from "../../model/Message.ts"
import { Namespace } from "../../naming/Namespace.ts"
import { type Compression, codecFlag, compress } from "../../protocol/Compression.ts"
import * as MessageIds from "../../protocol/MessageIds.ts"
import { endingOf } from "../../protocol/SendRefusal.ts"
import type { Part } from "../../runtime/parts.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import type { Ending } from "../../runtime/window.ts"
import type { SendFailure } from "../errors.ts"
import { Settings } from "../options.ts"
import { QueueSelector } from "../QueueSelector.ts"
import { FlowControl } from "./flowControl.ts"
import { SendObserver } from "./observer.ts"
import { Overtaken } from "./overtaken.ts"
import { type Outcome, PendingMessage, type Resume, type SendPlan } from "./pendingMessage.ts"
import { PendingMessages } from "./pendingMessages.ts"
import { PublishRoute } from "./publishRoute.ts"
import * as Retry from "./retry.ts"
import { type SendQueueOwner, TopicSendQueue } from "./sendQueue.ts"
import * as SendRequest from "./sendRequest.ts"
import * as SendResult from "./sendResult.ts"

/** The one path that every message takes, in every mode. It takes checked messages, with wire names. */
export interface Sender {
  readonly send: (message: Message, plan: SendPlan) => Effect.Effect<Effect.Success<Outcome>, SendFailure>
  /** The inside of `send`, for a callback effect of the caller's own. It returns what to do on interruption. */
  readonly start: (message: Message, plan: SendPlan, resume: Resume) => Effect.Effect<void> | void
  /** `send` for many messages, without a fiber each. */
  readonly sendAll: (
    messages: ReadonlyArray<Message>,
    plan: SendPlan,
  ) => Effect.Effect<ReadonlyArray<Outcome>, ClientClosedError>
  readonly nextId: () => string
  readonly canSend: NonNullable<Part["canSend"]>
  /** Waits until no message is on its way. */
  readonly drained: Effect.Effect<void>
}

const maxSendQueues = 10_000
// As many as Node has threads for; each compression in progress holds about 256 KiB.
const maxCompressions = 4

const endingFor = (exit: SendResult.Ending): Ending => {
  if (Exit.isSuccess(exit)) return exit.value === undefined ? "written" : "answered"
  const error = Result.getOrUndefined(Cause.findError(exit.cause))
  return endingOf(error?._tag === "UnsupportedFeatureError" ? undefined : error)
}

export const make = Effect.gen(function* () {
  const { unwrap } = yield* Namespace
  const [settings, routes, observer] = yield* Effect.all([Settings, RouteCache, SendObserver])
  const supervisor = yield* Supervisor
  const { background, report } = supervisor
  const sendRequest = yield* SendRequest.make
  const nextId = yield* MessageIds.make
  const pendingMessages = new PendingMessages(background, observer.onEnd)
  const retry = yield* Retry.make(pendingMessages, observer.onRetry)
  const settle = yield* SendResult.make(pendingMessages, retry)
  const lookups = yield* supervisor.makeLoops("a route lookup")
  const flowControl = new FlowControl(background)
  const overtaken = new Overtaken(background)
  const compressing = Semaphore.makeUnsafe(maxCompressions)
  const sendQueues = new Map<string, TopicSendQueue>()
  let closed = false
  yield* Effect.addFinalizer(() =>
    Effect.sync(() => {
      closed = true
      pendingMessages.close()
    }),
  )

  const owner: SendQueueOwner = {
    lookups,
    flowControl,
    selector: yield* QueueSelector,
    startClock: (message) => pendingMessages.startClock(message),
    fail: (message, cause) => pendingMessages.fail(message, cause),
    noBroker: (message, brokerName) =>
      retry([message], brokerName ?? "any broker", message.sendQueue.route.whyClosed(brokerName)),
    dispatch: (batch, from, done) => {
      const { first, messages, target } = batch
      const { address } = target
      const startedAt = background.now()
      const dueAt = startedAt + settings.tryTimeout + flowControl.transit(address)
      let deadline = Retry.hasOtherBroker(first, target.queue.brokerName) ? dueAt : Infinity
      for (const message of messages) {
        message.markInFlight()
        message.deadline = Math.min(message.deadline, startedAt + message.plan.timeout)
        deadline = Math.min(deadline, message.deadline)
      }
      if (messages.length > 1) batch.keepProven(startedAt)

      const end = (exit: SendResult.Ending): void => {
        const [now, ending] = [background.now(), endingFor(exit)]
        overtaken.ended(address, startedAt, ending !== "lost" && ending !== "written", place)
        flowControl.release(address, batch.bytes, ending, startedAt, now, batch.sentBytes)
        try {
          settle(batch, from, now - startedAt, exit)
        } catch (defect) {
          // A swapped service threw. Fail these messages, or they would wait for ever.
          for (const message of [...messages, ...batch.heldBack]) pendingMessages.fail(message, Cause.die(defect))
        } finally {
          done()
        }
        if (first.awaitsReply && Exit.isSuccess(exit)) flowControl.flushNow(messages.length)
      }
      const abandon = (): void => {
        fiber.interruptUnsafe()
        end(Exit.fail(new RequestTimeoutError({ address, timeoutMillis: Math.round(dueAt - startedAt) })))
      }
      const place =
        messages.length > 1 && dueAt < deadline ? overtaken.watch({ address, startedAt, dueAt, abandon }) : undefined
      // Settle inside the fiber: V8 keeps what a result or an observer refers to after the fiber ends.
      const fiber = background.fork(
        Effect.map(Effect.exit(Effect.suspend(() => sendRequest(batch, deadline - startedAt))), end),
      )
    },
  }

  const sendQueueFor = (topic: string): TopicSendQueue => {
    let sendQueue = sendQueues.get(topic)
    if (sendQueue !== undefined) return sendQueue
    if (sendQueues.size >= maxSendQueues && sendQueues.size % 1000 === 0) {
      const inUse = pendingMessages.sendQueuesInUse
      for (const [name, candidate] of sendQueues) if (!inUse.has(candidate)) sendQueues.delete(name)
    }
    sendQueue = new TopicSendQueue(
      new PublishRoute(topic, { routes, settings, unwrap, report, now: background.now }),
      owner,
    )
    sendQueues.set(topic, sendQueue)
    return sendQueue
  }

  const compressBody = (message: PendingMessage, codec: Compression): void => {
    background.fork(compressing.withPermit(compress(codec, message.body))).addObserver((exit) => {
      if (Exit.isFailure(exit)) return pendingMessages.fail(message, exit.cause)
      if (exit.value.length < message.body.length) {
        message.body = exit.value
        message.sysFlag |= codecFlag[codec]
      }
      message.release()
    })
  }

  const interrupt = (message: PendingMessage): void => {
    message.isInterrupted = true
    if (message.state !== "InFlight") pendingMessages.giveUp(message, "its caller was interrupted")
  }

  const submit = (message: Message, plan: SendPlan, bornAt: number, resume: Resume): PendingMessage => {
    const sendQueue = sendQueueFor(message.topic)
    const pending = new PendingMessage(message, nextId(bornAt), sendQueue, plan, settings, bornAt, resume)
    const codec = pending.body.length >= settings.compressionThreshold ? settings.compression : "none"
    if (codec !== "none") pending.hold()
    pendingMessages.add(pending)
    sendQueue.add(pending)
    if (codec !== "none") compressBody(pending, codec)
    return pending
  }

  const start: Sender["start"] = (message, plan, resume) => {
    if (closed) return resume(Exit.fail(new ClientClosedError()))
    const pending = submit(message, plan, background.epochMillis(), resume)
    return Effect.sync(() => interrupt(pending))
  }

  const sender: Sender = {
    nextId: () => nextId(background.epochMillis()),
    drained: pendingMessages.drained,
    canSend: (isReachable) => {
      const answers = [...sendQueues.values()].map(({ route }) => route.takesWrites(isReachable))
      return answers.includes(true) || (answers.includes(false) ? false : undefined)
    },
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
        return Effect.sync(() => all.forEach(interrupt))
      }),
  }
  return sender
})
