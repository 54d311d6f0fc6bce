import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Semaphore from "effect/Semaphore"
import * as Stream from "effect/Stream"
import { RouteCache } from "../cluster/RouteCache.ts"
import { describe, InvalidConfigError, InvalidMessageError } from "../model/errors.ts"
import type { Message, SendResult } from "../model/Message.ts"
import { Namespace } from "../naming/Namespace.ts"
import { Validators } from "../naming/Validators.ts"
import { decodeOffsetId, decodeHost } from "../protocol/OffsetId.ts"
import { encodeProperties, Property } from "../protocol/Properties.ts"
import { toReceived } from "../protocol/Received.ts"
import type { Input } from "../protocol/Request.ts"
import { EndTransaction } from "../protocol/requests/transaction.ts"
import { SysFlag } from "../protocol/SysFlag.ts"
import { MessageKind } from "../protocol/Trace.ts"
import { makeCall } from "../remoting/call.ts"
import { type SendFailure, TransactionTimeoutError } from "./errors.ts"
import { defaultRegion, MessageTrace } from "./MessageTrace.ts"
import type { SendPlan } from "./Outgoing.ts"
import type { ProducerSettings } from "./ProducerOptions.ts"
import type { ProducerCallbacks } from "./ProducerRegistry.ts"
import { type Check, Rollback, type Unwrapped } from "./Transaction.ts"

/** Stores a hidden message, runs `local`, and shows the message to consumers if and only if `local` took effect. */
export type RunTransaction = <A, E, R>(
  message: Message,
  local: Effect.Effect<A, E, R> | ((half: SendResult) => Effect.Effect<A, E, R>),
) => Effect.Effect<A, Unwrapped<E> | SendFailure | InvalidConfigError | TransactionTimeoutError, R>

type Half = Pick<Input<typeof EndTransaction>, "tranStateTableOffset" | "commitLogOffset" | "brokerName" | "msgId">

// Covers the way of the commit to the broker, and some difference between clocks.
const immunitySlack = 5000
const maxConcurrentChecks = 16

export const make = Effect.fnUntraced(function* <R>(
  settings: ProducerSettings,
  declared: ReadonlyArray<Check<R>>,
  send: (message: Message, plan: SendPlan) => Effect.Effect<SendResult, SendFailure>,
) {
  const { unwrap, wrap } = yield* Namespace
  const routes = yield* RouteCache
  const trace = yield* MessageTrace
  const validators = yield* Validators
  const call = yield* makeCall
  const context = yield* Effect.context<R>()
  const checking = yield* Semaphore.make(maxConcurrentChecks)
  const checks = new Map<string, Check<R>>()
  const running = new Set<string>()
  const { timeout, transactionTimeout, wireGroup } = settings

  for (const check of declared) {
    const topic = wrap(check.topic)
    yield* validators.checkTopic(topic)
    if (checks.has(topic))
      return yield* new InvalidConfigError({ field: "transactions", reason: `${check.topic} has two checks` })
    checks.set(topic, check)
    // Watching the route gets its brokers a heartbeat, without which they have nobody to ask.
    yield* Effect.forkScoped(Stream.runDrain(routes.changes(topic)), { startImmediately: true })
  }

  const plan: SendPlan = {
    mode: "Sync",
    timeout,
    special: {
      kind: "transaction",
      properties: encodeProperties({
        [Property.Transactional]: "true",
        [Property.ProducerGroup]: wireGroup,
        // No member is asked, and so none can roll back, while the local effect may still be running.
        [Property.CheckImmunity]: String(Math.ceil((timeout + transactionTimeout + immunitySlack) / 1000)),
      }),
    },
  }

  // Not retried: a repeated commit delivers twice, and the check-back settles whatever is left open.
  const end = Effect.fnUntraced(
    function* (
      address: string,
      message: Pick<Message, "topic" | "tag" | "keys">,
      half: Half,
      commit: boolean,
      fromCheck: boolean,
    ) {
      yield* call(address, EndTransaction, {
        ...half,
        topic: wrap(message.topic),
        transactionId: half.msgId,
        producerGroup: wireGroup,
        commitOrRollback: commit ? SysFlag.TransactionCommit : SysFlag.TransactionRollback,
        fromTransactionCheck: fromCheck,
      })
      trace.record({
        type: "EndTransaction",
        time: yield* Effect.clockWith((clock) => clock.currentTimeMillis),
        region: defaultRegion,
        group: settings.group,
        topic: message.topic,
        messageId: half.msgId,
        tag: message.tag,
        keys: message.keys,
        storeHost: address,
        kind: MessageKind.Commit,
        state: commit ? "COMMIT_MESSAGE" : "ROLLBACK_MESSAGE",
        fromCheck,
      })
    },
    (effect, _address, _message, half) => Effect.catch(effect, (error) => leaveToCheckBack(half.msgId, error.message)),
  )

  const endSent = (message: Message, sent: SendResult, commit: boolean): Effect.Effect<void> => {
    const { brokerName } = sent.queue
    const id = decodeOffsetId(sent.offsetMessageId)
    const address = routes.peek(wrap(message.topic))?.brokers.get(brokerName)?.master ?? masterOf(brokerName)
    if (id === undefined || address === undefined)
      return leaveToCheckBack(sent.messageId, `${brokerName} is not in the route.`)
    const half = {
      brokerName,
      msgId: sent.messageId,
      commitLogOffset: id.commitLogOffset,
      tranStateTableOffset: BigInt(sent.queueOffset),
    }
    return end(address, message, half, commit, false)
  }

  // A half message can be what creates its topic, which then has no route of its own yet.
  const masterOf = (brokerName: string): string | undefined =>
    settings.autoCreateKey && routes.peek(settings.autoCreateKey)?.brokers.get(brokerName)?.master

  const run: RunTransaction = Effect.fnUntraced(function* <A, E, R2>(
    message: Message,
    local: Effect.Effect<A, E, R2> | ((half: SendResult) => Effect.Effect<A, E, R2>),
  ) {
    if (!checks.has(wrap(message.topic))) {
      const reason = `add Transaction.check for ${message.topic}, so that a crash cannot leave its messages undecided`
      return yield* new InvalidConfigError({ field: "transactions", reason })
    }
    if (message.delayLevel !== undefined || message.deliverAt !== undefined) {
      const field = message.delayLevel === undefined ? "deliverAt" : "delayLevel"
      return yield* new InvalidMessageError({ field, reason: "a transactional message cannot be delayed" })
    }
    const sent = yield* Effect.tapErrorTag(send(message, plan), "NotDurableError", ({ result }) =>
      endSent(message, result, false),
    )
    const { messageId } = sent
    running.add(messageId)
    return yield* Effect.suspend(() => (Effect.isEffect(local) ? local : local(sent))).pipe(
      Effect.timeoutOrElse({
        duration: transactionTimeout,
        orElse: () => new TransactionTimeoutError({ messageId, timeoutMillis: transactionTimeout }),
      }),
      Effect.onExit((exit) => {
        running.delete(messageId)
        if (Exit.isSuccess(exit)) return endSent(message, sent, true)
        const rolledBack = exit.cause.reasons.every(
          (reason) => Cause.isFailReason(reason) && reason.error instanceof Rollback,
        )
        return rolledBack ? endSent(message, sent, false) : Effect.void
      }),
      Effect.mapError(
        (error) => (error instanceof Rollback ? error.error : error) as Unwrapped<E> | TransactionTimeoutError,
      ),
    )
  })

  const checkBack: ProducerCallbacks["checkTransaction"] = Effect.fnUntraced(
    function* (address, { body: [stored], brokerName, commitLogOffset, tranStateTableOffset }) {
      const check = stored && checks.get(stored.topic)
      if (stored === undefined || check === undefined) return
      const brokers = [...(routes.peek(stored.topic)?.brokers.values() ?? [])]
      const owner = brokerName ?? brokers.find(({ master }) => master === address)?.name
      const message = yield* toReceived(stored, { brokerName: owner ?? decodeHost(stored.storeHost), unwrap })
      if (running.has(message.messageId)) return
      const decision = yield* check.decide(message).pipe(Effect.provide(context), Effect.timeout(transactionTimeout))
      if (decision !== "commit" && decision !== "rollback") return
      const half = { brokerName: owner, msgId: message.messageId, commitLogOffset, tranStateTableOffset }
      yield* end(address, message, half, decision === "commit", true)
    },
    (effect) => checking.withPermit(effect),
    Effect.catchCause((cause) =>
      Cause.hasInterruptsOnly(cause)
        ? Effect.void
        : Effect.logError(
            `A transaction check of ${settings.group} failed, and counts as unknown: ${describe(Cause.squash(cause))}`,
          ),
    ),
  )

  return { run, checkBack }
})

const leaveToCheckBack = (messageId: string, why: string): Effect.Effect<void> =>
  Effect.logWarning(`Could not end transaction ${messageId}, so the broker's check-back will. ${why}`)
