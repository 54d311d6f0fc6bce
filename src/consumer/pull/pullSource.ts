import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import * as Schedule from "effect/Schedule"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import * as SubscriptionRef from "effect/SubscriptionRef"
import * as Offsets from "../../cluster/offsets.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import type { InvalidConfigError } from "../../model/errors.ts"
import { compareQueues, type MessageQueue, queueKey } from "../../model/Message.ts"
import { redactCause } from "../../runtime/redact.ts"
import { finishWithin } from "../../runtime/shutdown.ts"
import { Namespace } from "../../naming/Namespace.ts"
import { retryTopic } from "../../protocol/names.ts"
import type { RemotingClient } from "../../remoting/RemotingClient.ts"
import type { Allocation } from "../Allocation.ts"
import { RebalanceService } from "../RebalanceService.ts"
import * as SendBack from "../handling/sendBack.ts"
import type { Member, Source } from "../handling/delivery.ts"
import type { QueueContext } from "./context.ts"
import * as Locks from "./brokerLocks.ts"
import * as OffsetStore from "./offsetStore.ts"
import { OwnedQueue } from "./ownedQueue.ts"
import * as Puller from "./pullRequest.ts"
import { prepareStart } from "./startOffsets.ts"

type Services = ClientConfig | Namespace | RebalanceService | RemotingClient | RouteCache | Scope.Scope

const openStore = (
  { settings, wireGroup }: Member,
  offsets: Offsets.Offsets,
): Effect.Effect<OffsetStore.OffsetStore, InvalidConfigError, Scope.Scope> => {
  if (settings.offsetFile !== undefined) return OffsetStore.inFile(settings.offsetFile, settings.group)
  return Effect.succeed(
    settings.delivery === "broadcast" ? OffsetStore.inMemory() : OffsetStore.onBroker(offsets, wireGroup),
  )
}

/** Pulls the queues that this member owns, or all of them for broadcast, and keeps an offset in each. */
export const make = Effect.fnUntraced(function* (
  member: Member,
  pulled: ReadonlyArray<string> = [...member.subscriptions.keys()],
): Effect.fn.Return<Source, InvalidConfigError, Services> {
  const { background, subscriptions, budget, settings, wireGroup } = member
  const { requestTimeout } = yield* ClientConfig
  const { unwrap, wrap } = yield* Namespace
  const rebalancer = yield* RebalanceService
  const routes = yield* RouteCache
  const offsets = yield* Offsets.makeAs(wireGroup)
  const isShared = settings.delivery === "cluster"
  const topics = isShared ? [...pulled, retryTopic(wireGroup)] : pulled
  const owned = new Map<string, OwnedQueue>()
  const releasing = new Map<string, Fiber.Fiber<void>>()
  const assigned = new Map<string, ReadonlyArray<MessageQueue>>()
  const assignments = yield* SubscriptionRef.make<ReadonlyArray<MessageQueue> | undefined>(undefined)
  const closing = Latch.makeUnsafe(false)

  const context: QueueContext = {
    member,
    offsets,
    store: yield* openStore(member, offsets),
    makePuller: yield* Puller.make(background),
    sendBack: yield* SendBack.make(member),
    hold: isShared && settings.ordered ? yield* Locks.make(member) : undefined,
    wrap,
    unwrap,
    // A quarter is left for the messages that are in handlers.
    share: () => (budget.limit * 0.75) / Math.max(owned.size, 2),
    closing: closing.await,
  }

  const release = (key: string, queue: OwnedQueue): void => {
    owned.delete(key)
    const fiber = background.fork(queue.release())
    releasing.set(key, fiber)
    fiber.addObserver(() => releasing.get(key) === fiber && releasing.delete(key))
  }

  const assign = (topic: string, queues: ReadonlyArray<MessageQueue>): Effect.Effect<void> => {
    const wanted = new Map(queues.map((queue) => [queueKey(queue), queue]))
    for (const [key, own] of owned) if (own.queue.topic === topic && !wanted.has(key)) release(key, own)
    for (const [key, queue] of wanted) {
      if (owned.has(key)) continue
      const previous = releasing.get(key)
      owned.set(key, new OwnedQueue(context, queue, previous ? Effect.asVoid(Fiber.await(previous)) : Effect.void))
    }
    if (!subscriptions.has(topic)) return Effect.void
    assigned.set(topic, queues)
    if (assigned.size < subscriptions.size) return Effect.void
    return SubscriptionRef.set(assignments, [...assigned.values()].flat().toSorted(compareQueues))
  }

  // The user's rule sees plain names, and can only choose among the queues that exist.
  const allocation: Allocation = (queues, clientIds, clientId) => {
    const plain = (queue: MessageQueue): MessageQueue => ({ ...queue, topic: unwrap(queue.topic) })
    const chosen = new Set(settings.allocation(queues.map(plain), clientIds, clientId, wrap).map(queueKey))
    return queues.filter((queue) => chosen.has(queueKey(plain(queue))))
  }

  const queuesOf = (topic: string): Stream.Stream<ReadonlyArray<MessageQueue>> =>
    isShared
      ? rebalancer.assignments({ group: wireGroup, topic, allocation })
      : Stream.map(routes.changes(topic), (route) => route?.readQueues ?? [])

  yield* Effect.forEach(
    subscriptions.values(),
    ({ topic, wireTopic }) => prepareStart(context, topic, routes.peek(wireTopic)?.readQueues ?? []),
    { concurrency: 8 },
  )
  const followers = topics.map((topic) =>
    background.fork(
      Stream.runForEach(
        Stream.suspend(() => queuesOf(topic)),
        (queues) => Effect.suspend(() => assign(topic, queues)),
      ).pipe(
        Effect.sandbox,
        Effect.tapError((cause) =>
          Effect.logError(`Group ${settings.group} could not rebalance, and tries again`, redactCause(cause)),
        ),
        Effect.retry(Schedule.spaced(100)),
      ),
    ),
  )

  const stop = (): void => {
    closing.openUnsafe()
    for (const follower of followers) follower.interruptUnsafe()
    for (const queue of owned.values()) queue.stop()
  }

  yield* Effect.addFinalizer(() => {
    stop()
    for (const [key, queue] of owned) release(key, queue)
    return Effect.flatMap(finishWithin(2 * requestTimeout, Fiber.awaitAll([...releasing.values()])), (finished) =>
      finished
        ? Effect.void
        : Effect.logWarning(
            `Group ${settings.group} closed before its last offsets were saved, so messages may come again.`,
          ),
    )
  })

  return {
    stop,
    assignments: Stream.filter(SubscriptionRef.changes(assignments), (queues) => queues !== undefined),
    progress: () => new Map([...owned.values()].flatMap(({ info, queue }) => (info ? [[queue, info] as const] : []))),
    lag: () => [...owned.values()].reduce((sum, { lag }) => sum + lag, 0),
    reset: (table) =>
      Effect.sync(() => {
        for (const [queue, offset] of table) if (offset >= 0) owned.get(queueKey(queue))?.restart(offset)
      }),
    // Whoever gains a queue is about to ask for its offset.
    membersChanged: () => owned.forEach((queue) => queue.committer.flushNow()),
  }
})
