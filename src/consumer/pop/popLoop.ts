import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Result from "effect/Result"
import { BrokerError, type CallError, ProtocolError } from "../../model/errors.ts"
import { Fifo } from "../../runtime/fifo.ts"
import type { Origin } from "../../protocol/Received.ts"
import { AwaitMessages, maxPopCount, Pop } from "../../protocol/requests/pop.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { Call } from "../../remoting/call.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import { sizeOf } from "../handling/byteBudget.ts"
import { accepts } from "../filter.ts"
import type { Failing } from "../group/problems.ts"
import type { Delivery, Job, JobQueue, Member } from "../handling/delivery.ts"
import { InFlight } from "./inFlight.ts"
import { type Place, type Popped, readPopped } from "./receiptHandle.ts"

/** What the feeds of one consumer share. */
export interface PopLoopContext {
  readonly member: Member
  readonly call: Call
  readonly requestTimeout: number
  readonly unwrap: Origin["unwrap"]
  readonly suspect: (address: string) => void
  /** The most bytes that one pop should bring. */
  readonly share: () => number
  /** False while the consumer is paused, and once it is stopped. */
  readonly isActive: () => boolean
  readonly closing: Latch.Latch
}

// Short, because the broker wakes one waiter for a message, and that may be a member that has since paused or closed.
const pollMillis = 3000
const pauseMillis = 50
const maxSettling = 1024
// A pop that is held up on its way would hide messages for a member that has given up on it. A broker refuses one that
// is half a second older than it says, so this is about how long it may take.
const popLifeMillis = 1000
const everyQueue = { queueId: -1, bornTime: 0 }

/**
 * Pops one topic from one broker, and holds little more than its handlers can start, so that the rest is left to other
 * members. A pop never waits at the broker: it could not be called off, and would hide a message from everyone.
 */
export class PopLoop implements JobQueue {
  readonly claims: InFlight
  readonly #context: PopLoopContext
  readonly #subscription: CheckedSubscription
  readonly #place: Place
  readonly #origin: Origin
  readonly #failing: Failing
  readonly #waiting = new Fifo<Delivery>()
  readonly #window: number
  /** Opens when it may be time to pop. */
  readonly #room = Latch.makeUnsafe(false)
  /** Opens when it may have nothing left in hand. */
  readonly #ended = Latch.makeUnsafe(false)
  #address: string
  #isListed = true
  #isPopping = false
  /** The messages that the broker still had at the last pop. */
  #rest = 0
  /** The largest message of the last pop. Until there is one, a pop asks for a single message. */
  #size = Infinity
  #fruitless = 0
  /** How far the broker's clock is ahead of `background.now`, as of its last reply. */
  #clockLead: number | undefined

  constructor(context: PopLoopContext, subscription: CheckedSubscription, brokerName: string, address: string) {
    const { call, closing, member, unwrap } = context
    this.#context = context
    this.#subscription = subscription
    this.#address = address
    this.#place = { consumerGroup: member.wireGroup, topic: subscription.wireTopic, brokerName }
    this.#origin = { brokerName, unwrap }
    this.#failing = member.problems.failing("read from", brokerName)
    this.#window = Math.min(
      member.settings.concurrency * subscription.batchSize,
      Math.max(2 * maxPopCount, subscription.batchSize),
    )
    this.claims = new InFlight({
      member,
      call,
      closing,
      place: this.#place,
      origin: this.#origin,
      address: () => this.#address,
      onEnded: () => {
        this.#ended.openUnsafe()
        this.#offerRoom()
      },
    })
    member.background.fork(Effect.forever(this.#turn()))
  }

  get lag(): number {
    return this.#rest + this.claims.count
  }

  take(): Job | undefined {
    const length = Math.min(this.#waiting.size, this.#subscription.batchSize)
    if (length === 0) return undefined
    const deliveries = Array.from({ length }, () => this.#waiting.shift() as Delivery)
    // Not from within the runner's turn: by its end there may be room for more.
    if (!this.#room.isOpen() && this.#hasRoom()) this.#context.member.background.soon(() => this.#offerRoom())
    return { subscription: this.#subscription, origin: this.#origin, deliveries }
  }

  /** Undefined while the broker has no master or no readable queue. */
  setAddress(address: string | undefined): void {
    this.#isListed = address !== undefined
    this.#address = address ?? this.#address
    if (address === undefined) {
      this.#rest = 0
      this.#failing.drop()
    }
    this.#offerRoom()
  }

  /** Follows `isActive`: pops again, or gives back the messages that no handler has started. */
  activityChanged(): void {
    if (this.#context.isActive()) return this.#offerRoom()
    while (this.#waiting.size > 0) this.#waiting.shift()?.settle("returned")
  }

  /** Ends when no pop is under way and every claim has ended. */
  drained(): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      while (this.#isPopping || this.claims.count > 0) {
        this.#ended.closeUnsafe()
        yield* this.#ended.await
      }
    })
  }

  #hasRoom(): boolean {
    const isOpen = this.#isListed && this.#context.isActive()
    return isOpen && this.#waiting.size <= this.#window / 2 && this.claims.settling < maxSettling
  }

  #offerRoom(): void {
    if (this.#hasRoom()) this.#room.openUnsafe()
  }

  #turn(): Effect.Effect<void> {
    const { call, member, requestTimeout, suspect } = this.#context
    return Effect.gen({ self: this }, function* () {
      while (!this.#hasRoom()) {
        this.#room.closeUnsafe()
        yield* this.#room.await
      }
      const restBefore = this.#rest
      const count = yield* this.#pop()
      if (count === undefined) return
      this.#failing.succeeded()
      this.#fruitless = count > 0 || this.#rest < restBefore ? 0 : this.#fruitless + 1
      // A broker can have messages that it will not give, as when too many are hidden, or refuse to hold a poll. But
      // with none left, an empty pop mostly means that the filter or another member took them.
      if (this.#fruitless > (this.#rest > 0 ? 3 : 1000)) yield* Effect.sleep(pauseMillis)
      if (this.#rest > 0) return
      const request = { ...this.#place, ...everyQueue, pollTime: pollMillis }
      const askedAt = member.background.now()
      yield* call(this.#address, AwaitMessages, request, pollMillis + requestTimeout)
      if (member.background.now() - askedAt >= pauseMillis) this.#fruitless = 0
    }).pipe(
      Effect.catch((error) => {
        if (!this.#isListed || !this.#context.isActive()) return Effect.void
        suspect(this.#address)
        return Effect.sleep(this.#failing.failed(error))
      }),
    )
  }

  /** Gives how many messages came, or undefined if it is to be tried again. */
  #pop(): Effect.Effect<number | undefined, CallError> {
    const { call, member, requestTimeout, share } = this.#context
    const { background, budget, settings } = member
    const { filter } = this.#subscription
    const affordable = Math.max(Math.floor(share() / this.#size), 1)
    const maxMsgNums = Math.min(this.#window - this.#waiting.size, maxPopCount, affordable)
    const wanted = Math.min(maxMsgNums * this.#size, Math.floor(share()))
    let reserved = 0
    return Effect.gen({ self: this }, function* () {
      if (budget.tryTake(wanted)) reserved = wanted
      else yield* budget.take(wanted, () => (reserved = wanted))
      if (!this.#hasRoom()) return undefined
      this.#isPopping = true
      const address = this.#address
      const askedAt = background.now()
      const request = {
        ...this.#place,
        ...everyQueue,
        maxMsgNums,
        invisibleTime: Math.ceil(settings.invisibleFor),
        pollTime: 0,
        bornTime: this.#clockLead === undefined ? 0 : Math.ceil(askedAt + this.#clockLead + popLifeMillis),
        // Any other start is committed before the first pop, so a queue with no offset is a new one.
        initMode: 0,
        expType: filter.type,
        exp: filter.expression,
      }
      const reply = yield* call(address, Pop, request, requestTimeout * 3)
      this.#clockLead = reply.popTime ? reply.popTime - background.now() : undefined
      // The broker turned it down unread. If that was for its age, the next is undated, in case a clock has jumped.
      if (reply.restNum === undefined) {
        if (request.bornTime !== 0 && reply.code === ResponseCode.PollingTimeout) return undefined
        return yield* new BrokerError({ address, code: reply.code, remark: reply.remark })
      }
      const popped = Result.try(() => readPopped(reply, this.#place))
      if (Result.isFailure(popped)) return yield* new ProtocolError({ address, cause: popped.failure })
      this.#rest = Math.max(reply.restNum, 0)
      const sizes = popped.success.map(({ stored }) => sizeOf(stored))
      if (sizes.length > 0) this.#size = Math.max(...sizes)
      // They may be larger than the last ones. They are here already, so the budget must know of them.
      for (const size of sizes) budget.force(size)
      budget.release(reserved)
      reserved = 0
      this.#accept(popped.success, askedAt)
      return sizes.length
    }).pipe(
      Effect.ensuring(
        Effect.sync(() => {
          this.#isPopping = false
          budget.release(reserved)
          this.#ended.openUnsafe()
        }),
      ),
    )
  }

  #accept(popped: ReadonlyArray<Popped>, askedAt: number): void {
    for (const one of popped) {
      const delivery = this.claims.add(one, askedAt)
      if (!accepts(this.#subscription.filter, one.stored)) delivery.settle("handled")
      else if (this.#context.isActive()) this.#waiting.push(delivery)
      else delivery.settle("returned")
    }
    if (this.#waiting.size > 0) this.#context.member.handlers.offer(this)
  }
}
