import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import { RouteCache } from "../../cluster/RouteCache.ts"
import type { Background } from "../../runtime/background.ts"
import { BrokerError, type CallError, NotDurableError, type UnsupportedFeatureError } from "../../model/errors.ts"
import * as BrokerProbe from "./brokerProbe.ts"
import type { Stored } from "./sendRequest.ts"
import type { PendingMessages } from "./pendingMessages.ts"
import type { PendingMessage } from "./pendingMessage.ts"
import type { Batch } from "./batch.ts"
import type { ProducerSettings } from "../options.ts"
import * as Retrier from "./retry.ts"
import { blamesContent, durabilityStatus } from "./failedTry.ts"

/** Turns the end of one try into a result, a failure or another try for each of its messages. */
export type Conclude = (
  batch: Batch,
  latency: number,
  exit: Exit.Exit<Stored | undefined, CallError | UnsupportedFeatureError>,
) => void

export const makeConclude = Effect.fnUntraced(function* (
  settings: ProducerSettings,
  background: Background,
  pendingMessages: PendingMessages,
  retry: Retrier.Retrier,
  onRequest: (latency: number) => void,
) {
  const routes = yield* RouteCache
  const watch = yield* BrokerProbe.make(settings, background)

  const onStored = ({ first, messages, target }: Batch, { offsetIds, reply }: Stored): void => {
    const { address, plainQueue } = target
    // A broker puts a message with a priority in the queue of that priority.
    const queue = reply.queueId === plainQueue.queueId ? plainQueue : { ...plainQueue, queueId: reply.queueId }
    if (messages.length === 1) target.mergeProof.add(first.kind, reply.version, background.now())
    const storedBy = { address, region: reply.region, traceOn: reply.traceOn ?? true }
    const status = settings.notDurable === "accept" ? undefined : durabilityStatus[reply.code]
    // So that this client's own consumers hear of a created topic at once.
    if (first.sendQueue.route.isNewOn(queue.brokerName))
      background.fork(Effect.ignore(routes.refresh(target.queue.topic)))
    messages.forEach((message, index) => {
      const offsetMessageId = offsetIds[index] ?? ""
      const placed = { messageId: message.id, offsetMessageId, queue, queueOffset: reply.queueOffset + index }
      const result = reply.recallHandle === undefined ? placed : { ...placed, recallHandle: reply.recallHandle }
      message.storedBy = storedBy
      if (status === undefined) return pendingMessages.succeed(message, result)
      message.notDurable = new NotDurableError({ status, result })
      if (settings.notDurable === "fail" || !Retrier.hasOtherBroker(message, queue.brokerName)) {
        return pendingMessages.fail(message, Cause.fail(message.notDurable))
      }
      retry([message], queue.brokerName, new BrokerError({ address, code: reply.code, remark: status }))
    })
  }

  // Merging was our idea, so this try does not count for them.
  const sendAgain = (messages: ReadonlyArray<PendingMessage>, isAlone: boolean): void => {
    for (const message of messages) {
      if (message.state === "Done") continue
      if (message.isInterrupted) {
        pendingMessages.giveUp(message, "its caller was interrupted")
        continue
      }
      if (isAlone) message.mergeable = false
      message.state = "Ready"
      if (message.attempts.length === 0) message.deadline = Infinity
      else pendingMessages.watch(message)
      message.sendQueue.resume(message)
    }
  }

  const onFailed = ({ first, heldBack, messages, target }: Batch, error: CallError): void => {
    target.mergeProof.clear()
    // One bad message must not fail the others.
    const alone = !blamesContent(error) ? [] : messages.length > 1 ? [...messages, ...heldBack] : heldBack
    sendAgain(alone, true)
    if (alone.includes(first)) return
    first.sendQueue.startClocks(first.orderedQueue)
    retry(alone.length > 0 ? messages : [...messages, ...heldBack], target.queue.brokerName, error, messages.length)
  }

  const conclude: Conclude = (batch, latency, exit) => {
    if (Exit.isSuccess(exit)) {
      if (exit.value === undefined) return pendingMessages.succeed(batch.first, undefined)
      onRequest(latency)
      watch(batch.target, latency)
      batch.first.sendQueue.stopClocks(batch.first.orderedQueue)
      onStored(batch, exit.value)
      const { first, heldBack, messages, target } = batch
      if (heldBack.length === 0) return
      const refusesBatches = messages.length === 1 && !target.mergeProof.has(first.kind, background.now())
      return sendAgain(heldBack, refusesBatches)
    }
    const error = Cause.findError(exit.cause)
    if (Result.isSuccess(error) && error.success._tag !== "UnsupportedFeatureError") {
      watch(batch.target, latency, error.success)
      return onFailed(batch, error.success)
    }
    // What is left is a refusal of our own, or a defect in a swapped service.
    for (const message of [...batch.messages, ...batch.heldBack])
      pendingMessages.fail(message, exit.cause as Cause.Cause<UnsupportedFeatureError>)
  }
  return conclude
})
