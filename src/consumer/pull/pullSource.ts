import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import * as Offsets from "../../cluster/offsets.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import { type MessageQueue, queueKey } from "../../model/Message.ts"
import { Namespace } from "../../naming/Namespace.ts"
import { retryTopic } from "../../protocol/names.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import type { Allocation } from "../Allocation.ts"
import { Member } from "../group/member.ts"
import { Peers } from "../group/peers.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import { RebalanceService } from "../RebalanceService.ts"
import { makeAssignments, type Source } from "../source.ts"
import { inFile } from "./offsetFile.ts"
import { inMemory, OffsetStore, onBroker } from "./offsetStore.ts"
import * as OwnedQueues from "./ownedQueues.ts"
import { prepareStart } from "./startOffsets.ts"

const openStore = Effect.gen(function* () {
  const { settings, wireGroup } = yield* Member
  if (settings.offsetFile !== undefined) return yield* inFile(settings.offsetFile, settings.group)
  return settings.delivery === "broadcast" ? inMemory() : onBroker(yield* Offsets.makeAs(wireGroup), wireGroup)
})

/** Pulls the queues that rebalancing gives this member, or all of them for broadcast. It pulls the group's retry topic from the start. */
export const make = Effect.fnUntraced(
  function* () {
    const { settings, wireGroup } = yield* Member
    const { unwrap, wrap } = yield* Namespace
    const supervisor = yield* Supervisor
    const rebalancer = yield* RebalanceService
    const [routes, peers] = yield* Effect.all([RouteCache, Peers])
    const isShared = settings.delivery !== "broadcast"
    const assignments = yield* makeAssignments

    // The user's rule sees plain names, and can only choose among the queues that exist.
    const allocation: Allocation = (queues, clientIds, clientId) => {
      const plain = (queue: MessageQueue): MessageQueue => ({ ...queue, topic: unwrap(queue.topic) })
      const chosen = new Set(settings.allocation(queues.map(plain), clientIds, clientId, wrap).map(queueKey))
      return queues.filter((queue) => chosen.has(queueKey(plain(queue))))
    }

    const queuesOf = (topic: string): Stream.Stream<ReadonlyArray<MessageQueue>> =>
      isShared
        ? rebalancer.assignments({
            group: wireGroup,
            topic,
            allocation,
            readers: (ids, address) => peers.readers(topic, ids, address),
            onReaders: peers.onProfile,
          })
        : Stream.map(routes.changes(topic), (route) => route?.readQueues ?? [])

    const { reassign, release, ...owned } = yield* OwnedQueues.make
    const context = yield* Effect.context<Effect.Services<ReturnType<typeof prepareStart>>>()

    const follow = (topic: string): Effect.Effect<void, never, Scope.Scope> => {
      let before: ReadonlyArray<MessageQueue> = []
      const assign = (queues: ReadonlyArray<MessageQueue>): Effect.Effect<void> => {
        reassign(before, queues)
        before = queues
        return assignments.set(topic, queues)
      }
      return supervisor.watch("rebalancing", () => queuesOf(topic), assign)
    }
    if (isShared) yield* follow(retryTopic(wireGroup))

    const prepare = (subscription: CheckedSubscription): Effect.Effect<void> =>
      Effect.provideContext(prepareStart(subscription), context)
    const source: Source & { readonly prepare: typeof prepare } = {
      ...owned,
      prepare,
      open: (subscription) => Effect.andThen(prepare(subscription), follow(subscription.wireTopic)),
      release: (topic) => Effect.andThen(release(topic), () => assignments.remove(topic)),
      assignments: assignments.changes,
    }
    return source
  },
  Effect.provideServiceEffect(OffsetStore, openStore),
)
