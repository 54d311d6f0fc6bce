import * as Effect from "effect/Effect"
import type * as Latch from "effect/Latch"
import * as Result from "effect/Result"
import * as Semaphore from "effect/Semaphore"
import type { CallError } from "../../model/errors.ts"
import { delayLevelMillis } from "../../protocol/delayLevels.ts"
import { changed, type Popped, type ReceiptHandle, toAckBatch, toChange } from "../../protocol/ReceiptHandle.ts"
import { isWhole } from "../../protocol/Received.ts"
import { AckBatch, ChangeInvisibility } from "../../protocol/requests/pop.ts"
import { longestLevelMillis, type ReadFrom } from "../../protocol/RetryCopy.ts"
import { sizeOf, type StoredMessage } from "../../protocol/StoredMessage.ts"
import { SysFlag } from "../../protocol/SysFlag.ts"
import { makeCall } from "../../remoting/call.ts"
import { ByteBudget } from "../../runtime/byteBudget.ts"
import { finishWithin } from "../../runtime/shutdown.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { Wakeup } from "../../runtime/wakeup.ts"
import { type FailureCount, Failures } from "../group/failures.ts"
import { Member } from "../group/member.ts"
import type { Delivery, Holder, Outcome } from "../handling/delivery.ts"
import type { Failure } from "../handling/failure.ts"
import { Processor } from "../handling/processor.ts"
import { SendBack } from "../handling/sendBack.ts"

/** The pop loop that the messages came from. */
export interface Owner {
  readonly from: ReadFrom
  readonly holder: Holder
  /** The broker's master, as last known. */
  readonly address: () => string
  /** Whether that broker can hide a message again without counting an attempt. */
  readonly hasSuspend: () => boolean
  /** Once it is open, a request that fails is not tried again. */
  readonly closing: Latch.Latch
  /** Some messages are no longer in flight. */
  readonly onEnded: () => void
}

/** What the broker hides under one receipt handle: one message, or a batch that it stores whole. */
interface Hidden {
  handle: ReceiptHandle
  readonly storedAt: number
  receivedAt: number
  /** The earliest that the broker may hand it out again. */
  expiresAt: number
  /** How many of its messages are not settled. */
  unsettled: number
  /** When it is to come again, once they all are. Undefined acknowledges it. */
  returns: { readonly inMillis: number; readonly isAttempt: boolean } | undefined
  /** An extension is about to replace the handle, so nothing else may use it. */
  isExtending: boolean
}

const [worthAnAck, maxAcks] = [128, 512]
const requestsAtOnce = 32
// Inside the 3 days that a stock broker's timers reach.
const longestHiding = 48 * 3_600_000
// A broker tells checkpoints apart by their millisecond. A change in the same millisecond as the old one is cancelled
// along with it, and the message lost.
const tickMillis = 2

const isWholeBatch = ({ sysFlag }: StoredMessage): boolean => (sysFlag & SysFlag.InnerBatch) !== 0

// A broker cannot bring back a batch that it stores whole, hide a message for very long, or choose who gets it next.
// But a copy would give a damaged body a good checksum.
const needsCopy = (stored: StoredMessage, outcome: Failure | "returned", hasSuspend: boolean): boolean => {
  if (isWholeBatch(stored) || outcome === "returned") return isWholeBatch(stored)
  const { deadLetter, delayMillis = 0, isOnlyWaiting = false, isPassedOn = false } = outcome
  return (
    deadLetter ||
    ((isPassedOn || (isOnlyWaiting && !hasSuspend) || delayMillis > longestLevelMillis) && isWhole(stored))
  )
}

const delayOf = ({ reconsumeTimes }: StoredMessage, outcome: Failure | "returned"): number =>
  outcome === "returned" ? 0 : (outcome.delayMillis ?? delayLevelMillis[reconsumeTimes + 2] ?? longestLevelMillis)

/**
 * The messages that a member has popped from one topic on one broker, each kept hidden until it is settled. Whatever
 * fails here, the broker hands the message out again when its time is up.
 */
export const make = Effect.fnUntraced(function* ({ address, closing, from, hasSuspend, holder, onEnded }: Owner) {
  const { group, invisibleFor } = (yield* Member).settings
  const { background, fork } = yield* Supervisor
  const [failures, budget, processor, call] = yield* Effect.all([Failures.key, ByteBudget.key, Processor, makeCall])
  const sendBack = yield* SendBack
  const settleFailures = failures.count("settle messages on", from.brokerName)
  const copyFailures = failures.count("store a dead letter on", from.brokerName)
  const permits = Semaphore.makeUnsafe(requestsAtOnce)
  const toExtend = new Set<Hidden>()
  const toAck: Array<Hidden> = []
  const [extensionDue, ackDue] = [new Wakeup(background), new Wakeup(background)]
  const state = {
    /** Messages whose end the broker has not yet heard of, and those among them whose handler has ended. */
    count: 0,
    settling: 0,
    /** Whether a request was given up because the consumer closed. */
    isCutShort: false,
  }
  let copying = 0
  let acking = 0
  let last: Hidden | undefined

  const end = (count: number): void => {
    state.count -= count
    state.settling -= count
    if (state.count === 0) settleFailures.drop()
    onEnded()
  }

  /** Repeats a request until it succeeds. Succeeds with undefined once that is of no more use. */
  const retry = Effect.fnUntraced(function* <A>(
    request: () => Effect.Effect<A, CallError>,
    until: number,
    count: FailureCount = settleFailures,
  ) {
    while (true) {
      const isLast = closing.isOpen()
      const result = yield* count.attempt(permits.withPermit(Effect.suspend(request)))
      if (Result.isSuccess(result)) return result.success
      state.isCutShort ||= isLast
      if (isLast || background.now() >= until) return undefined
      yield* Effect.timeoutOption(closing.await, count.pause)
    }
  })

  /** Hides it until a time, and succeeds with whether the broker did. */
  const hide = Effect.fnUntraced(function* (hidden: Hidden, until: number, suspend: boolean) {
    const { now } = background
    // It is on its way back already, and a change would make a second copy.
    if (now() >= hidden.expiresAt) return false
    if (now() < hidden.receivedAt + tickMillis) yield* finishWithin(tickMillis + 1, Effect.never)
    const change = { ...toChange(hidden.handle, from), suspend }
    const reply = yield* retry(
      () => call(address(), ChangeInvisibility, { ...change, invisibleTime: Math.max(Math.floor(until - now()), 0) }),
      hidden.expiresAt,
    )
    if (reply !== undefined)
      Object.assign(hidden, { handle: changed(hidden.handle, reply), receivedAt: now(), expiresAt: until })
    return reply !== undefined
  })

  /** Tells the broker, once all of its messages are settled and its handle is free. */
  const finish = (hidden: Hidden): void => {
    if (hidden.unsettled > 0 || hidden.isExtending) return
    const { returns } = hidden
    toExtend.delete(hidden)
    if (returns !== undefined) {
      const until = background.now() + Math.min(returns.inMillis, longestHiding)
      background.fork(hide(hidden, until, !returns.isAttempt)).addObserver(() => end(1))
    } else if ([1, worthAnAck].includes(toAck.push(hidden))) background.soon(ackDue.ring)
  }

  const settle = (hidden: Hidden, stored: StoredMessage, outcome: Outcome): void => {
    budget.release(sizeOf(stored))
    if (outcome !== "handled")
      hidden.returns = {
        inMillis: delayOf(stored, outcome),
        isAttempt: outcome !== "returned" && !outcome.isOnlyWaiting,
      }
    if (--hidden.unsettled > 0) end(1)
    finish(hidden)
  }

  /** Stores a dead letter or a retry, and succeeds with what that leaves to do. The message stays hidden meanwhile. */
  const copy = Effect.fnUntraced(function* (
    delivery: Delivery,
    outcome: Failure | "returned",
  ): Effect.fn.Return<Outcome> {
    const { stored } = delivery
    const failure = outcome === "returned" ? { deadLetter: false, delayMillis: 0, isOnlyWaiting: true } : outcome
    const send = (): ReturnType<typeof sendBack.send> =>
      sendBack.inTurn(
        from.brokerName,
        Effect.suspend(() => sendBack.send({ ...from, address: address() }, delivery, failure)),
      )
    copying++
    const giveUpAt = isWholeBatch(stored) ? Infinity : background.now() + invisibleFor
    const result = yield* retry(send, giveUpAt, copyFailures)
    if (--copying === 0) copyFailures.drop()
    if (result === undefined)
      return { ...failure, deadLetter: false, delayMillis: failure.deadLetter ? undefined : failure.delayMillis }
    if (!failure.deadLetter) return "handled"
    if (result === "stored") {
      processor.deadLettered(delivery)
      return "handled"
    }
    // Sending it again at once would only pile up copies that are no safer.
    yield* Effect.logWarning(
      `Group ${group} stored a dead letter on ${from.brokerName} that was not flushed or replicated, so its message will come again.`,
    )
    return { deadLetter: false, delayMillis: undefined }
  })

  const extend = (hidden: Hidden): Effect.Effect<void> =>
    Effect.onExit(hide(hidden, background.now() + invisibleFor, false), (exit) =>
      Effect.sync(() => {
        hidden.isExtending = false
        if (exit._tag === "Failure" || !exit.value) toExtend.delete(hidden)
        finish(hidden)
      }),
    )

  const extendLoop = Effect.gen(function* () {
    for (const { expiresAt } of toExtend) extensionDue.ringAt(expiresAt - invisibleFor / 2)
    yield* extensionDue.wait()
    // Those that are nearly due go too, so that this runs a few times a period however many there are.
    const due = [...toExtend].filter(({ expiresAt }) => expiresAt - background.now() <= invisibleFor * 0.6)
    for (const hidden of due) hidden.isExtending = true
    yield* Effect.forEach(due, extend, { concurrency: "unbounded" })
  })

  // What is handled while a request is in flight goes in the next, unless it is enough for one of its own.
  const ackLoop = Effect.suspend(() => {
    if (toAck.length < (acking === 0 ? 1 : worthAnAck)) return ackDue.wait()
    const acked = toAck.splice(0, maxAcks)
    const batch = toAckBatch(
      acked.map(({ handle }) => handle),
      from,
    )
    const until = Math.max(...acked.map(({ expiresAt }) => expiresAt))
    acking++
    background.fork(retry(() => call(address(), AckBatch, batch), until)).addObserver(() => {
      acking--
      end(acked.length)
      ackDue.ring()
    })
    return Effect.void
  })

  yield* fork("the extending of popped messages", Effect.forever(extendLoop))
  yield* fork("the acknowledging of popped messages", Effect.forever(ackLoop))

  /** Takes charge of a message, and of its bytes in the budget. `askedAt` is when its pop was sent. */
  const add = ({ handle, stored }: Popped, askedAt: number): Delivery => {
    const expiresAt = askedAt + invisibleFor
    const hidden = (last =
      last?.handle === handle
        ? last
        : {
            handle,
            storedAt: stored.storeTimestamp,
            receivedAt: background.now(),
            expiresAt,
            unsettled: 0,
            returns: undefined,
            isExtending: false,
          })
    const delivery: Delivery = {
      stored,
      holder,
      arrivedAt: hidden.receivedAt,
      attempt: stored.reconsumeTimes + 1,
      settle: (outcome) => {
        state.settling++
        if (outcome === "handled" || !needsCopy(stored, outcome, hasSuspend())) settle(hidden, stored, outcome)
        else background.fork(Effect.map(copy(delivery, outcome), (rest) => settle(hidden, stored, rest)))
      },
    }
    hidden.unsettled++
    state.count++
    toExtend.add(hidden)
    extensionDue.ringAt(expiresAt - invisibleFor / 2)
    return delivery
  }

  const oldestStoredAt = (): number => [...toExtend].reduce((oldest, one) => Math.min(oldest, one.storedAt), Infinity)

  return { add, oldestStoredAt, state: state as Readonly<typeof state> }
})
