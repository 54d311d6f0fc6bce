import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import type { RouteCache } from "../cluster/RouteCache.ts"
import type { ClientConfig } from "../model/ClientConfig.ts"
import type { Namespace } from "../naming/Namespace.ts"
import type { Validators } from "../naming/Validators.ts"
import type { RemotingClient } from "../remoting/RemotingClient.ts"
import * as Cluster from "./cluster.ts"
import * as Groups from "./groups/groups.ts"
import * as Lag from "./groups/lag.ts"
import * as ListDeadLetters from "./groups/listDeadLetters.ts"
import * as ListGroups from "./groups/listGroups.ts"
import * as Redrive from "./groups/redrive.ts"
import * as Reset from "./groups/reset.ts"
import * as Messages from "./messages/messages.ts"
import * as Track from "./messages/track.ts"
import * as Proxy from "./proxy.ts"
import * as CreateTopic from "./topics/createTopic.ts"
import * as Positions from "./topics/positions.ts"
import * as Topics from "./topics/topics.ts"

/** What `Admin` can do. */
export interface AdminService
  extends
    Cluster.ClusterOperations,
    CreateTopic.CreateTopicOperation,
    Topics.TopicOperations,
    Groups.GroupOperations,
    ListGroups.ListGroupsOperation,
    ListDeadLetters.DeadLettersOperation,
    Track.TrackOperation,
    Lag.LagOperation,
    Reset.ResetOperation,
    Redrive.RedriveOperation,
    Positions.PositionOperations,
    Messages.MessageOperations {}

const make = Effect.gen(function* () {
  const { direct, refuse } = yield* Proxy.make
  const all: AdminService = {
    ...(yield* Cluster.make),
    ...(yield* CreateTopic.make),
    ...(yield* Topics.make),
    ...(yield* Groups.make),
    ...(yield* ListGroups.make),
    ...(yield* ListDeadLetters.make),
    ...(yield* Track.make),
    ...(yield* Lag.make),
    ...(yield* Reset.make),
    ...(yield* Redrive.make),
    ...(yield* Positions.make),
    ...(yield* Messages.make),
  }
  return Admin.of({
    // These work behind a proxy too.
    checkBrokers: all.checkBrokers,
    lag: all.lag,
    minOffset: all.minOffset,
    maxOffset: all.maxOffset,
    offsetAt: all.offsetAt,

    brokers: Effect.andThen(refuse("listing brokers"), all.brokers),
    createTopic: direct("creating a topic", all.createTopic),
    listTopics: direct("listing topics", all.listTopics),
    describeTopic: direct("describing a topic", all.describeTopic),
    deleteTopic: direct("deleting a topic", all.deleteTopic),
    createGroup: direct("creating a group", all.createGroup),
    listGroups: direct("listing groups", all.listGroups),
    deleteGroup: direct("deleting a group", all.deleteGroup),
    members: direct("listing members", all.members),
    resetOffsets: direct("resetting a group", all.resetOffsets),
    deadLetters: (group) => Stream.unwrap(Effect.as(refuse("listing dead letters"), all.deadLetters(group))),
    redrive: direct("redriving dead letters", all.redrive),
    redriveMessage: direct("redriving dead letters", all.redriveMessage),
    earliestStoreTime: direct("a queue's start time", all.earliestStoreTime),
    messageByOffsetId: direct("looking up messages", all.messageByOffsetId),
    messagesById: direct("looking up messages", all.messagesById),
    messagesByKey: direct("looking up messages", all.messagesByKey),
    trackMessages: direct("tracking messages", all.trackMessages),
  })
})

/**
 * Manages topics and groups, and finds messages. An operation that spans brokers succeeds only if all of them did.
 *
 * @example
 * ```ts
 * import { Admin } from "effect-rocketmq"
 *
 * export const setUp = Admin.use((admin) => admin.createTopic("orders", { queues: 8 }))
 * ```
 */
export class Admin extends Context.Service<Admin, AdminService>()("effect-rocketmq/Admin") {
  /** Built anew wherever it is provided, so that it always acts on the client beneath it. */
  static readonly layer: Layer.Layer<
    Admin,
    never,
    ClientConfig | Namespace | Validators | RemotingClient | RouteCache
  > = Layer.fresh(Layer.effect(Admin, make))
}
