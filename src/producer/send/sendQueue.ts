import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import type { RouteError } from "../../cluster/RouteCache.ts"
import { InvalidMessageError } from "../../model/errors.ts"
import { compareQueues, type MessageQueue, queueKey } from "../../model/Message.ts"
import { homeIndex } from "../../protocol/LiteTopic.ts"
import { Fifo } from "../../runtime/fifo.ts"
import type { Loops } from "../../runtime/supervisor.ts"
import type { SendFailure } from "../errors.ts"
import type { QueueSelectorService } from "../QueueSelector.ts"
import { Batch } from "./batch.ts"
import type { Sendable, FlowControl } from "./flowControl.ts"
import type { OrderedQueue, PendingMessage, SendQueue } from "./pendingMessage.ts"
import type { PublishRoute, Target, Targets } from "./publishRoute.ts"

/** What a send queue asks of the sender that owns it. */
export interface SendQueueOwner {
  /** Looks up routes, one loop for each topic. */
  readonly lookups: Loops
  readonly selector: QueueSelectorService
  readonly flowControl: FlowControl
  /** Makes one try. Each message has its outcome, or is held for a retry, before `done`. */
  readonly dispatch: (batch: Batch, from: TopicSendQueue, done: () => void) => void
  /** Counts a try as failed because the route has no such writable broker, or none at all. */
  readonly noBroker: (message: PendingMessage, brokerName?: string) => void
  readonly fail: (message: PendingMessage, cause: Cause.Cause<SendFailure>) => void
  /** Starts the timeout of a message that waits for a route, or behind failing sends. */
  readonly startClock: (message: PendingMessage) => void
}

// A burst is spread over this many queues, in runs long enough to be worth a request.
const burstSpread = 4
// Steady traffic reaches every queue in turn anyway, and three runs keep both ends at work.
const steadySpread = 3

/** One topic's waiting messages: it gives each a queue, keeps order where asked, and merges what may be merged. */
export class TopicSendQueue implements SendQueue, Sendable {
  readonly route: PublishRoute
  readonly #owner: SendQueueOwner
  readonly #unordered = new Fifo<PendingMessage>()
  /** Unordered messages that are due another try. Their time is running, so they go first. */
  readonly #retries = new Fifo<PendingMessage>()
  /** Ordered messages that have no queue yet. */
  readonly #arrivals = new Fifo<PendingMessage>()
  readonly #orderedQueues = new Map<string, OrderedQueue>()
  readonly #stalled = new WeakSet<Sendable>()
  readonly #waitedForRoute = new Set<OrderedQueue>()
  #unorderedInFlight = 0
  #lookingUp = false
  /** The last lookup's answer, for a swapped RouteCache whose `peek` has none. */
  #lookedUp: Targets | undefined

  constructor(route: PublishRoute, owner: SendQueueOwner) {
    this.route = route
    this.#owner = owner
  }

  /** Takes a new message. One with an order keeps its place from now on, even while it is `Held`. */
  add(message: PendingMessage): void {
    if (message.sequence !== undefined) this.#arrivals.push(message)
    else if (message.state === "Ready") (message.attempts.length > 0 ? this.#retries : this.#unordered).push(message)
    this.#owner.flowControl.wake(this)
  }

  requeueOrWake(message: PendingMessage): void {
    if (message.sequence === undefined) this.add(message)
    else this.#owner.flowControl.wake(message.orderedQueue ?? this)
  }

  /** After a fault, starts the timeouts of this ordered queue, or else of the messages in no ordered queue. */
  startClocks(orderedQueue: OrderedQueue | undefined): void {
    this.#stalled.add(orderedQueue ?? this)
    for (const line of this.#linesOf(orderedQueue)) {
      // From the back, as far as those that an earlier fault has already reached.
      for (let index = line.size - 1; index >= 0; index--) {
        const message = line.at(index)
        if (message === undefined || message.deadline !== Infinity) break
        this.#owner.startClock(message)
      }
    }
  }

  /** The fault is over. Clears the timeouts of untried messages, which now wait only behind successful sends. */
  stopClocks(orderedQueue: OrderedQueue | undefined): void {
    if (!this.#stalled.delete(orderedQueue ?? this)) return
    for (const line of this.#linesOf(orderedQueue)) {
      for (const message of line) if (message.attempts.length === 0) message.deadline = Infinity
    }
  }

  #linesOf(orderedQueue: OrderedQueue | undefined): ReadonlyArray<Fifo<PendingMessage>> {
    return orderedQueue ? [orderedQueue.messages] : [this.#retries, this.#unordered, this.#arrivals]
  }

  pump(): void {
    const targets = this.#targets()
    if (targets === undefined) return
    for (let message = this.#arrivals.shift(); message !== undefined; message = this.#arrivals.shift()) {
      if (message.state !== "Done") this.#enterOrderedQueue(message, targets)
    }
    this.#sendUnordered(this.#retries, targets)
    if (this.#retries.size === 0) this.#sendUnordered(this.#unordered, targets)
  }

  #targets(waiting?: OrderedQueue): Targets | undefined {
    const targets = this.route.peek() ?? this.#lookedUp
    if (targets !== undefined) return targets
    const lines = this.#linesOf(undefined)
    if (this.#orderedQueues.size === 0 && lines.every((line) => line.size === 0)) return undefined
    if (waiting !== undefined && !this.#stalled.has(waiting)) this.#waitedForRoute.add(waiting)
    this.startClocks(waiting)
    if (this.#lookingUp) return undefined
    this.#lookingUp = true
    this.#owner.lookups.run(
      this.route.topic,
      Effect.map(Effect.result(Effect.suspend(() => this.route.lookUp())), (result) => this.#afterLookup(result)),
    )
    return undefined
  }

  #afterLookup(result: Result.Result<Targets, RouteError>): void {
    const orderedQueues = [...this.#orderedQueues.values()]
    const lines = this.#linesOf(undefined)
    this.#lookingUp = false
    if (Result.isSuccess(result)) {
      for (const waited of [undefined, ...this.#waitedForRoute]) this.stopClocks(waited)
      this.#waitedForRoute.clear()
      this.#lookedUp = result.success
      for (const sendable of [this, ...orderedQueues]) sendable.pump()
      this.#lookedUp = undefined
      return
    }
    this.#waitedForRoute.clear()
    const waiting = [...orderedQueues.map(({ messages }) => messages), ...lines].flatMap((line) => [...line])
    for (const line of lines) while (line.shift());
    for (const message of waiting)
      if (message.state !== "InFlight") this.#owner.fail(message, Cause.fail(result.failure))
  }

  /** Undefined if the message has failed instead. */
  #select(pending: PendingMessage, queues: ReadonlyArray<MessageQueue>, targets: Targets): MessageQueue | undefined {
    const { failedBrokers, message } = pending
    try {
      const home = message.liteTopic === undefined ? undefined : queues[homeIndex(message.liteTopic, queues.length)]
      const queue = message.queue ?? home ?? this.#owner.selector.select({ message, queues, failedBrokers })
      const count = targets.byBroker.get(queue.brokerName)?.length ?? Infinity
      if (queue.queueId < count) return queue
      const reason = `${queue.brokerName} has queues 0 to ${count - 1} of this topic, and no queue ${queue.queueId}`
      this.#owner.fail(pending, Cause.fail(new InvalidMessageError({ field: "queue", reason })))
    } catch (defect) {
      this.#owner.fail(pending, Cause.die(defect))
    }
    return undefined
  }

  #enterOrderedQueue(message: PendingMessage, targets: Targets): void {
    if (targets.keyQueues.length === 0 && message.message.queue === undefined) {
      return this.#owner.noBroker(message)
    }
    const queue = this.#select(message, targets.keyQueues, targets)
    if (queue === undefined) return
    // Lite messages are never merged, so each lite topic has a request of its own in flight.
    const key = message.message.liteTopic ?? queueKey(queue)
    // It must not pass an earlier message of its key, which has yet to move out of a queue that was removed.
    const earlier = message.previous?.orderedQueue
    const follows = earlier !== undefined && earlier.queue !== queue && isRemoved(targets, earlier.queue)
    let orderedQueue = follows ? earlier : this.#orderedQueues.get(key)
    if (orderedQueue === undefined) {
      const created: OrderedQueue = {
        queue,
        messages: new Fifo(),
        busy: false,
        pump: () => this.#sendOrdered(key, created),
      }
      this.#orderedQueues.set(key, (orderedQueue = created))
    }
    message.orderedQueue = orderedQueue
    orderedQueue.messages.push(message)
    this.#owner.flowControl.wake(orderedQueue)
  }

  /** The topic has fewer queues now, so each key gets its new one. A message that names its queue stays. */
  #moveKeys(key: string, from: OrderedQueue, targets: Targets): void {
    this.#orderedQueues.delete(key)
    for (let left = from.messages.size; left > 0; left--) {
      const message = from.messages.shift()
      if (message === undefined || message.state === "Done") continue
      if (message.message.queue === undefined) this.#enterOrderedQueue(message, targets)
      else from.messages.push(message)
    }
    if (from.messages.size > 0 && !this.#orderedQueues.has(key)) this.#orderedQueues.set(key, from)
  }

  // A broker reorders pipelined requests, so an ordered queue has one in flight.
  #sendOrdered(key: string, orderedQueue: OrderedQueue): void {
    const { messages, queue } = orderedQueue
    if (orderedQueue.busy) return
    while (messages.at(0)?.state === "Done") messages.shift()
    const first = messages.at(0)
    if (first === undefined && this.#orderedQueues.get(key) === orderedQueue) this.#orderedQueues.delete(key)
    const targets = first?.state === "Ready" ? this.#targets(orderedQueue) : undefined
    if (first === undefined || targets === undefined || first.state !== "Ready") return
    const target = targetOf(targets, queue)
    if (target === undefined) {
      if (isRemoved(targets, queue)) this.#moveKeys(key, orderedQueue, targets)
      for (const message of messages) if (message.state === "Ready") this.#owner.noBroker(message, queue.brokerName)
      return
    }
    if (!this.#owner.flowControl.hasRoom(target.address, orderedQueue)) return

    const batch = new Batch(target, first, this.#owner.flowControl.byteLimit(target.address) / 2)
    for (let index = 1, next = messages.at(1); next !== undefined; next = messages.at(++index)) {
      if (next.state !== "Ready" || !batch.accepts(next)) break
      batch.add(next)
    }
    orderedQueue.busy = true
    this.#owner.flowControl.take(target.address, 1, batch.bytes)
    this.#owner.dispatch(batch, this, () => {
      orderedQueue.busy = false
      this.#owner.flowControl.wake(orderedQueue)
    })
  }

  #sendUnordered(line: Fifo<PendingMessage>, targets: Targets): void {
    if (line.size === 0) return
    const { selector, flowControl } = this.#owner
    // Count the messages in flight too. Otherwise batches would shrink after each reply, down to one message.
    const load = line.size + this.#unorderedInFlight
    const runs = Math.min(this.#unorderedInFlight > 0 ? steadySpread : burstSpread, targets.queues.length)
    const runLength = selector.anyQueue ? Math.ceil(load / runs) : 0
    const batches: Array<Batch> = []
    const open = new Map<Target, Batch>()
    let last: Batch | undefined

    const joinsRun = (run: Batch, message: PendingMessage): boolean => {
      if (runLength === 0 || message.attempts.length > 0 || !run.accepts(message)) return false
      const { batch: call } = message.plan
      return run.messages.length < runLength || (call !== undefined && call === run.messages.at(-1)?.plan.batch)
    }

    // Only those here now: a message that fails below can make its caller send again at once.
    for (let left = line.size, message = line.at(0); left-- > 0 && message !== undefined; message = line.at(0)) {
      const target =
        message.state !== "Ready"
          ? undefined
          : last && joinsRun(last, message)
            ? last.target
            : this.#choose(message, targets)
      if (target !== undefined) {
        if (!flowControl.hasRoom(target.address, this)) break
        last = open.get(target)
        const merges = last?.accepts(message) === true
        if (merges) last?.add(message)
        else {
          // With a few in flight, the link does not stand still while a reply is on its way.
          open.set(target, (last = new Batch(target, message, flowControl.byteLimit(target.address) / 3)))
          batches.push(last)
        }
        message.markInFlight()
        flowControl.take(target.address, merges ? 0 : 1, message.size)
      }
      line.shift()
    }
    for (const batch of batches) {
      const count = batch.messages.length
      this.#unorderedInFlight += count
      this.#owner.dispatch(batch, this, () => {
        this.#unorderedInFlight -= count
        // The selector may have a free broker to offer next time, even if the one it chose is still full.
        if (this.#retries.size + this.#unordered.size > 0) flowControl.wake(this)
      })
    }
  }

  #choose(message: PendingMessage, targets: Targets): Target | undefined {
    if (targets.queues.length === 0) {
      this.#owner.noBroker(message)
      return undefined
    }
    const queue = this.#select(message, targets.queues, targets)
    const target = queue && targetOf(targets, queue)
    if (queue !== undefined && target === undefined) this.#owner.noBroker(message, queue.brokerName)
    return target
  }
}

const targetOf = (targets: Targets, queue: MessageQueue): Target | undefined =>
  targets.byBroker.get(queue.brokerName)?.[queue.queueId]

/** Whether a broker that takes writes no longer has this queue. One that `orderTopicConf` still lists keeps its keys. */
const isRemoved = (targets: Targets, queue: MessageQueue): boolean =>
  queue.queueId >= (targets.byBroker.get(queue.brokerName)?.length ?? Infinity) &&
  !targets.keyQueues.some((other) => compareQueues(other, queue) === 0)
