import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import type * as Latch from "effect/Latch"
import * as Result from "effect/Result"
import * as Semaphore from "effect/Semaphore"
import type { Alarm } from "../../runtime/background.ts"
import { BrokerError, type CallError } from "../../model/errors.ts"
import { Fifo } from "../../runtime/fifo.ts"
import { finishWithin } from "../../runtime/shutdown.ts"
import { delayLevelMillis } from "../../protocol/delayLevels.ts"
import type { Origin } from "../../protocol/Received.ts"
import { AckBatch, ChangeInvisibility } from "../../protocol/requests/pop.ts"
import { Send } from "../../protocol/requests/send.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import { SysFlag } from "../../protocol/SysFlag.ts"
import type { Call } from "../../remoting/call.ts"
import { sizeOf } from "../handling/byteBudget.ts"
import type { Failure } from "../handling/failure.ts"
import type { Failing } from "../group/problems.ts"
import { longestLevelMillis, toDeadLetter, toDelayedRetry } from "../handling/retryCopy.ts"
import type { Delivery, Member, Outcome } from "../handling/delivery.ts"
import { changed, type Place, type Popped, type ReceiptHandle, toAckBatch, toChange } from "./receiptHandle.ts"

export interface InFlightOptions {
  readonly member: Member
  readonly place: Place
  readonly origin: Origin
  readonly call: Call
  /** The broker's master, as last known. */
  readonly address: () => string
  /** Once it is open, a request that fails is not tried again. */
  readonly closing: Latch.Latch
  /** Some claims have ended. */
  readonly onEnded: () => void
}

interface Claim {
  receipt: ReceiptHandle
  /** When the receipt came. */
  receivedAt: number
  /** The earliest that the broker may hand the message out again. */
  expiresAt: number
  extension: Fiber.Fiber<void> | undefined
  /** How many of its messages are not settled. There is more than one only for a batch that is stored whole. */
  unsettled: number
  /** Handled, unless one of its messages must come again. */
  outcome: Outcome
}

const maxAcks = 512
const requestsAtOnce = 32
// Inside the 3 days that a stock broker's timers reach.
const longestHiding = 48 * 3_600_000
// A broker tells checkpoints apart by their millisecond. A change made within that of the old one would be cancelled
// along with it, and the message lost.
const tickMillis = 2

// A broker cannot bring back a batch that it stored whole, or hide a message for any length of time.
const needsCopy = ({ sysFlag }: StoredMessage, outcome: Failure | "returned"): boolean =>
  (sysFlag & SysFlag.InnerBatch) !== 0 ||
  (outcome !== "returned" && (outcome.deadLetter || (outcome.delayMillis ?? 0) > longestLevelMillis))

const delayOf = ({ reconsumeTimes }: StoredMessage, outcome: Failure | "returned"): number =>
  outcome === "returned" ? 0 : (outcome.delayMillis ?? delayLevelMillis[reconsumeTimes + 2] ?? longestLevelMillis)

/**
 * The messages that a member has popped from one topic on one broker, each kept hidden until it is settled. Whatever
 * fails here, the broker hands the message out again when its time is up.
 */
export class InFlight {
  /** InFlight of which the broker has not yet heard the end. */
  count: number = 0
  /** Those among them whose handler has ended. */
  settling: number = 0
  /** Whether a request was given up because the consumer closed. */
  isCutShort: boolean = false
  readonly #options: InFlightOptions
  readonly #hidden = new Set<Claim>()
  readonly #acks = new Fifo<Claim>()
  readonly #permits = Semaphore.makeUnsafe(requestsAtOnce)
  readonly #alarm: Alarm
  readonly #failing: Failing
  readonly #failingDeadLetters: Failing
  #last: Claim | undefined
  #isAcking = false
  #copying = 0

  constructor(options: InFlightOptions) {
    const { member, place } = options
    this.#options = options
    this.#alarm = member.background.alarm(() => this.#extendDue())
    this.#failing = member.problems.failing("settle messages on", place.brokerName)
    this.#failingDeadLetters = member.problems.failing("store a dead letter on", place.brokerName)
  }

  /** Takes charge of a message, and of its bytes in the budget. `askedAt` is when its pop was sent. */
  add({ receipt, stored }: Popped, askedAt: number): Delivery {
    const { background, settings } = this.#options.member
    const expiresAt = askedAt + settings.invisibleFor
    const isNew = this.#last?.receipt !== receipt
    const claim: Claim = (this.#last =
      isNew || this.#last === undefined
        ? { receipt, receivedAt: background.now(), expiresAt, extension: undefined, unsettled: 0, outcome: "handled" }
        : this.#last)
    const delivery: Delivery = {
      stored,
      attempt: stored.reconsumeTimes + 1,
      settle: (outcome) => {
        this.settling++
        if (outcome !== "handled" && needsCopy(stored, outcome)) this.#copy(claim, delivery, outcome)
        else this.#settle(claim, stored, outcome)
      },
    }
    claim.unsettled++
    this.count++
    this.#hidden.add(claim)
    this.#alarm.setFor(expiresAt - settings.invisibleFor / 2)
    return delivery
  }

  /** Repeats a request until it succeeds. Undefined once that is of no more use. */
  #retry<A>(
    request: (address: string) => Effect.Effect<A, CallError>,
    until: () => number,
    failing: Failing = this.#failing,
  ): Effect.Effect<A | undefined> {
    const { address, closing, member } = this.#options
    return Effect.gen({ self: this }, function* () {
      while (true) {
        const isLast = closing.isOpen()
        const result = yield* Effect.result(this.#permits.withPermit(Effect.suspend(() => request(address()))))
        if (Result.isSuccess(result)) {
          failing.succeeded()
          return result.success
        }
        const pause = failing.failed(result.failure)
        this.isCutShort ||= isLast
        if (isLast || member.background.now() >= until()) return undefined
        yield* Effect.timeoutOption(closing.await, pause)
      }
    })
  }

  /** Hides a message until a time, and tells whether the broker did. */
  #hide(claim: Claim, until: number, suspend: boolean): Effect.Effect<boolean> {
    const { call, member, place } = this.#options
    const { now } = member.background
    return Effect.gen({ self: this }, function* () {
      // It is on its way back already, and a change would make a second copy.
      if (now() >= claim.expiresAt) return false
      if (now() < claim.receivedAt + tickMillis) yield* finishWithin(tickMillis + 1, Effect.never)
      const reply = yield* this.#retry(
        (address) => {
          const invisibleTime = Math.max(Math.floor(until - now()), 0)
          return call(address, ChangeInvisibility, { ...toChange(claim.receipt, place), invisibleTime, suspend })
        },
        () => claim.expiresAt,
      )
      if (reply === undefined) return false
      claim.receipt = changed(claim.receipt, reply)
      claim.receivedAt = now()
      claim.expiresAt = until
      return true
    })
  }

  #extendDue(): void {
    const { background, settings } = this.#options.member
    const { invisibleFor } = settings
    const now = background.now()
    for (const claim of this.#hidden) {
      if (claim.extension !== undefined) continue
      // Those that are nearly due go along, so that the alarm rings a few times a period however many there are.
      if (claim.expiresAt - now > invisibleFor * 0.6) {
        this.#alarm.setFor(claim.expiresAt - invisibleFor / 2)
        continue
      }
      const extension = background.fork(
        Effect.map(this.#hide(claim, now + invisibleFor, false), (isHidden) => {
          if (isHidden) this.#alarm.setFor(claim.expiresAt - invisibleFor / 2)
          else this.#hidden.delete(claim)
        }),
      )
      claim.extension = extension
      extension.addObserver(() => (claim.extension = undefined))
    }
  }

  #settle(claim: Claim, stored: StoredMessage, own: Outcome): void {
    const { background, budget } = this.#options.member
    budget.release(sizeOf(stored))
    if (own !== "handled" && typeof claim.outcome === "string") claim.outcome = own
    if (--claim.unsettled > 0) return this.#end(1)
    const { extension, outcome } = claim
    this.#hidden.delete(claim)
    // An extension that is under way is about to replace the receipt.
    if (outcome === "handled") {
      if (extension === undefined) this.#ack(claim)
      else extension.addObserver(() => this.#ack(claim))
      return
    }
    const delay = Math.min(delayOf(stored, outcome), longestHiding)
    const hide = this.#hide(claim, background.now() + delay, outcome === "returned")
    background.fork(extension ? Effect.andThen(Fiber.await(extension), hide) : hide).addObserver(() => this.#end(1))
  }

  /** The message stays hidden while its dead letter or retry is stored, and is acknowledged only then. */
  #copy(claim: Claim, delivery: Delivery, outcome: Failure | "returned"): void {
    const { call, member, origin, place } = this.#options
    const { stored } = delivery
    const deadLetter = outcome !== "returned" && outcome.deadLetter
    const delayMillis = delayOf(stored, outcome)
    const attempts = outcome === "returned" ? stored.reconsumeTimes : delivery.attempt
    const giveUpAt =
      stored.sysFlag & SysFlag.InnerBatch ? Infinity : member.background.now() + member.settings.invisibleFor
    const store = this.#retry(
      (address) =>
        call(
          address,
          Send,
          deadLetter ? toDeadLetter(stored, place) : toDelayedRetry(stored, place, delayMillis, attempts),
        ),
      () => giveUpAt,
      this.#failingDeadLetters,
    )
    member.background.fork(
      Effect.gen({ self: this }, function* () {
        this.#copying++
        const reply = yield* store
        if (--this.#copying === 0) this.#failingDeadLetters.drop()
        if (reply?.code === ResponseCode.Success) {
          if (deadLetter) member.deadLettered(delivery, origin)
          return this.#settle(claim, stored, "handled")
        }
        // Sending it again at once would only pile up copies that are no safer.
        if (reply !== undefined) {
          const { message } = new BrokerError({
            address: this.#options.address(),
            code: reply.code,
            remark: reply.remark,
          })
          yield* Effect.logWarning(
            `Group ${member.settings.group} stored a ${deadLetter ? "dead letter" : "retry"} that was not flushed or replicated, so its message will come again. ${message}`,
          )
        }
        this.#settle(claim, stored, { deadLetter: false, delayMillis: deadLetter ? undefined : delayMillis })
      }),
    )
  }

  /** One request is in flight, and what ends meanwhile goes in the next. */
  #ack(claim: Claim): void {
    const { call, member, place } = this.#options
    this.#acks.push(claim)
    if (this.#isAcking) return
    this.#isAcking = true
    const sendAll = Effect.gen({ self: this }, function* () {
      while (this.#acks.size > 0) {
        const claims = Array.from({ length: Math.min(this.#acks.size, maxAcks) }, () => this.#acks.shift() as Claim)
        const receipts = claims.map(({ receipt }) => receipt)
        const batch = toAckBatch(receipts, place)
        yield* this.#retry(
          (address) => call(address, AckBatch, batch),
          () => Math.max(...claims.map(({ expiresAt }) => expiresAt)),
        )
        this.#end(claims.length)
      }
      this.#isAcking = false
    })
    member.background.soon(() => member.background.fork(sendAll))
  }

  #end(count: number): void {
    this.count -= count
    this.settling -= count
    if (this.count === 0) this.#failing.drop()
    this.#options.onEnded()
  }
}
