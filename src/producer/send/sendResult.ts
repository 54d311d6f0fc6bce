import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import { RouteCache } from "../../cluster/RouteCache.ts"
import type { Background } from "../../runtime/background.ts"
import { BrokerError, type CallError, NotDurableError, type UnsupportedFeatureError } from "../../model/errors.ts"
import * as BrokerWatch from "./brokerProbe.ts"
import type { Stored } from "./sendRequest.ts"
import type { Ledger } from "./pendingMessages.ts"
import type { Outgoing } from "./pendingMessage.ts"
import type { Parcel } from "./batch.ts"
import type { ProducerSettings } from "../options.ts"
import * as Retrier from "./retry.ts"
import { blamesContent, durabilityStatus } from "./failedTry.ts"

/** Turns the end of one try into a result, a failure or another try for each of its messages. */
export type Conclude = (
  parcel: Parcel,
  latency: number,
  exit: Exit.Exit<Stored | undefined, CallError | UnsupportedFeatureError>,
) => void

export const makeConclude = Effect.fnUntraced(function* (
  settings: ProducerSettings,
  background: Background,
  ledger: Ledger,
  retry: Retrier.Retrier,
  onRequest: (latency: number) => void,
) {
  const routes = yield* RouteCache
  const watch = yield* BrokerWatch.make(settings, background)

  const onStored = ({ first, messages, target }: Parcel, { offsetIds, reply }: Stored): void => {
    const { address, plainQueue } = target
    // A broker puts a message with a priority in the queue of that priority.
    const queue = reply.queueId === plainQueue.queueId ? plainQueue : { ...plainQueue, queueId: reply.queueId }
    if (messages.length === 1) target.mergeProof.add(first.kind, reply.version, background.now())
    const receipt = { address, region: reply.region, traceOn: reply.traceOn ?? true }
    const status = settings.notDurable === "accept" ? undefined : durabilityStatus[reply.code]
    // So that this client's own consumers hear of a created topic at once.
    if (first.outbox.destination.isNewOn(queue.brokerName))
      background.fork(Effect.ignore(routes.refresh(target.queue.topic)))
    messages.forEach((message, index) => {
      const offsetMessageId = offsetIds[index] ?? ""
      const placed = { messageId: message.id, offsetMessageId, queue, queueOffset: reply.queueOffset + index }
      const result = reply.recallHandle === undefined ? placed : { ...placed, recallHandle: reply.recallHandle }
      message.receipt = receipt
      if (status === undefined) return ledger.succeed(message, result)
      message.notDurable = new NotDurableError({ status, result })
      if (settings.notDurable === "fail" || !Retrier.hasOtherBroker(message, queue.brokerName)) {
        return ledger.fail(message, Cause.fail(message.notDurable))
      }
      retry([message], queue.brokerName, new BrokerError({ address, code: reply.code, remark: status }))
    })
  }

  // Merging was our idea, so this try does not count for them.
  const sendAgain = (messages: ReadonlyArray<Outgoing>, isAlone: boolean): void => {
    for (const message of messages) {
      if (message.state === "Done") continue
      if (message.abandoned) {
        ledger.giveUp(message, "its caller was interrupted")
        continue
      }
      if (isAlone) message.mergeable = false
      message.state = "Ready"
      if (message.attempts.length === 0) message.deadline = Infinity
      else ledger.watch(message)
      message.outbox.resume(message)
    }
  }

  const onFailed = ({ first, heldBack, messages, target }: Parcel, error: CallError): void => {
    target.mergeProof.clear()
    // One bad message must not fail the others.
    const alone = !blamesContent(error) ? [] : messages.length > 1 ? [...messages, ...heldBack] : heldBack
    sendAgain(alone, true)
    if (alone.includes(first)) return
    first.outbox.startClocks(first.lane)
    retry(alone.length > 0 ? messages : [...messages, ...heldBack], target.queue.brokerName, error, messages.length)
  }

  const conclude: Conclude = (parcel, latency, exit) => {
    if (Exit.isSuccess(exit)) {
      if (exit.value === undefined) return ledger.succeed(parcel.first, undefined)
      onRequest(latency)
      watch(parcel.target, latency)
      parcel.first.outbox.stopClocks(parcel.first.lane)
      onStored(parcel, exit.value)
      const { first, heldBack, messages, target } = parcel
      if (heldBack.length === 0) return
      const refusesBatches = messages.length === 1 && !target.mergeProof.has(first.kind, background.now())
      return sendAgain(heldBack, refusesBatches)
    }
    const error = Cause.findError(exit.cause)
    if (Result.isSuccess(error) && error.success._tag !== "UnsupportedFeatureError") {
      watch(parcel.target, latency, error.success)
      return onFailed(parcel, error.success)
    }
    // What is left is a refusal of our own, or a defect in a swapped service.
    for (const message of [...parcel.messages, ...parcel.heldBack])
      ledger.fail(message, exit.cause as Cause.Cause<UnsupportedFeatureError>)
  }
  return conclude
})
