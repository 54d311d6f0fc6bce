import * as Effect from "effect/Effect"
import { InvalidConfigError, type InvalidMessageError } from "../model/errors.ts"
import {
  compareQueues,
  type Message,
  type MessageQueue,
  type ReceivedMessage,
  type SendResult,
  type TypedMessage,
} from "../model/Message.ts"
import * as Opt from "../model/options.ts"
import * as Topic from "../model/Topic.ts"
import { deadLetterTopic, isSystemName } from "../protocol/names.ts"
import { toReceived } from "../protocol/Received.ts"
import type { Request } from "../protocol/Request.ts"
import { type Broker, scheduleTopic, topicConfig } from "./broker/broker.ts"
import { timerTopic, unparked } from "./broker/delivery.ts"
import { defaultGroupConfig } from "./broker/group.ts"
import type { Entry } from "./broker/store.ts"
import { topicNameFault } from "./families/topics.ts"
import { TopicLayout, type TopicOptions } from "./options.ts"
import { put } from "./put.ts"
import type { SeenRequest } from "./server/requestLog.ts"
import { named, type Servers } from "./servers.ts"

/** How far a group has got in one queue. */
export interface QueueProgress {
  readonly queue: MessageQueue
  /** Undefined until the group first commits. */
  readonly committed: number | undefined
  /** The offset that the next message will get. */
  readonly end: number
  readonly lag: number
}

/** What a test can ask of a cluster, and set up in it. These work even while its servers are stopped. */
export interface Contents {
  /** A topic's messages in the order stored, from every broker. Delayed and uncommitted ones are not there yet. */
  readonly messages: {
    (topic: string): Effect.Effect<ReadonlyArray<ReceivedMessage>, InvalidMessageError>
    <A>(topic: Topic.Topic<A>): Effect.Effect<ReadonlyArray<TypedMessage<A>>, InvalidMessageError>
  }
  /** The messages on which a group gave up, decoded if a `Topic` is given. */
  readonly deadLetters: {
    (group: string): Effect.Effect<ReadonlyArray<ReceivedMessage>, InvalidMessageError>
    <A>(group: string, topic: Topic.Topic<A>): Effect.Effect<ReadonlyArray<TypedMessage<A>>, InvalidMessageError>
  }
  /** The messages that wait for their delay or their `deliverAt`, in the order stored: for a topic, or for any. */
  readonly delayed: {
    (topic?: string): Effect.Effect<ReadonlyArray<ReceivedMessage>, InvalidMessageError>
    <A>(topic: Topic.Topic<A>): Effect.Effect<ReadonlyArray<TypedMessage<A>>, InvalidMessageError>
  }
  /** Each queue of the topics that a group subscribes to or has committed in, its retry topic included. */
  readonly offsets: (group: string) => Effect.Effect<ReadonlyArray<QueueProgress>>
  /** How many messages lie past a group's committed offsets. A retry counts once its delay is over. */
  readonly lag: (group: string) => Effect.Effect<number>
  /** Waits until a group has joined and has no lag. */
  readonly caughtUp: (group: string) => Effect.Effect<void>
  /** The latest requests that reached a server, oldest first: all of them, or those of one kind with their input. */
  readonly requests: {
    (): Effect.Effect<ReadonlyArray<SeenRequest>>
    <In, Out>(request: Request<In, Out>): Effect.Effect<ReadonlyArray<SeenRequest & { readonly input: In }>>
  }
  /** How many connections are open to all servers together. */
  readonly connections: Effect.Effect<number>
  /** Stores a message in an existing topic, with no producer. `Topic.message` makes one from a value. */
  readonly put: (message: Message) => Effect.Effect<SendResult, InvalidMessageError>
  /** Creates a topic, or changes its number of queues. */
  readonly createTopic: (topic: string, options?: TopicOptions) => Effect.Effect<void, InvalidConfigError>
  /** Creates a consumer group, for a cluster with `autoCreateGroups: false`. */
  readonly createGroup: (group: string) => Effect.Effect<void>
}

/** Gives the namespace to a name that has none. */
const wireName = (namespace: string | undefined, name: string): string =>
  !namespace || isSystemName(name)
    ? name
    : name.replace(/^(%RETRY%|%DLQ%)?(?=[^%]+$)/, (marker) => `${marker}${namespace}%`)

export const makeContents = (servers: Servers, namespace: string | undefined): Contents => {
  const { all, masters, world } = servers
  const storedIn =
    (name: string) =>
    ({ store }: Broker): Array<Entry> =>
      store.messages(wireName(namespace, name))

  const delayedFor =
    (name: string | undefined) =>
    ({ store, waiting }: Broker): Array<Entry> =>
      [scheduleTopic, timerTopic]
        .flatMap((holding) => store.messages(holding))
        .flatMap((entry) => (waiting.has(entry.commitLogOffset) ? [{ ...entry, ...unparked(entry) }] : []))
        .filter(({ topic }) => name === undefined || topic === wireName(namespace, name))

  const read = <A>(
    entriesOf: (broker: Broker) => Array<Entry>,
    topic?: Topic.Topic<A>,
  ): Effect.Effect<Array<TypedMessage<A>>, InvalidMessageError> =>
    Effect.suspend(() => {
      const stored = masters.flatMap((broker) =>
        entriesOf(broker).map((entry) => ({ brokerName: broker.brokerName, entry })),
      )
      stored.sort((a, b) => a.entry.sequence - b.entry.sequence)
      return Effect.forEach(stored, ({ brokerName, entry }) => {
        const received = toReceived({ ...entry, body: entry.body.slice() }, { brokerName, unwrap: (wire) => wire })
        // The overloads of `Contents` promise a value only where there is a Topic.
        return Effect.flatMap(received, (message) =>
          topic === undefined ? Effect.succeed(message as TypedMessage<A>) : Topic.decode(topic, message),
        )
      })
    })

  const progress = (name: string): Array<QueueProgress> => {
    const groups = masters.map((broker) => broker.groups.get(wireName(namespace, name)))
    const topics = new Set(groups.flatMap((group) => (group ? [...group.topics, ...group.offsets.byTopic.keys()] : [])))
    // A lite group reads its lite topics, not their parent's own queues.
    for (const group of groups) topics.delete(group?.config?.attributes?.["lite.bind.topic"] ?? "")
    return masters.flatMap(({ brokerName, liteEnds, store, topics: configs }, index) =>
      [...topics].flatMap((topic) =>
        Array.from({ length: liteEnds.has(topic) ? 1 : (configs.get(topic)?.readQueueNums ?? 0) }, (_, queueId) => {
          const { end: stored, start } = store.queue(topic, queueId)
          const end = liteEnds.get(topic) ?? stored
          const committed = groups[index]?.offsets.get(topic, queueId)
          const lag = Math.max(0, end - Math.max(start, committed ?? 0))
          return { queue: { topic, brokerName, queueId }, committed, end, lag }
        }),
      ),
    )
  }

  const requests = <In, Out>(request?: Request<In, Out>): Effect.Effect<ReadonlyArray<SeenRequest>> =>
    Effect.sync(() => {
      if (request === undefined) return world.requests.all()
      const ofKind = world.requests.all().filter((seen) => seen.command.code === request.code)
      return ofKind.map((seen) => ({ ...seen, input: request.decode(seen.command) }))
    })

  return {
    messages: <A>(topic: string | Topic.Topic<A>) =>
      typeof topic === "string" ? read(storedIn(topic)) : read(storedIn(topic.name), topic),
    delayed: <A>(topic?: string | Topic.Topic<A>) =>
      typeof topic === "object" ? read(delayedFor(topic.name), topic) : read(delayedFor(topic)),
    deadLetters: <A>(group: string, topic?: Topic.Topic<A>) => read(storedIn(deadLetterTopic(group)), topic),
    offsets: (group) => Effect.sync(() => progress(group).sort((a, b) => compareQueues(a.queue, b.queue))),
    lag: (group) => Effect.sync(() => progress(group).reduce((sum, { lag }) => sum + lag, 0)),
    caughtUp: (group) =>
      Effect.callback((resume) => {
        let due = false
        const check = (): void => {
          due = false
          for (const answer of world.skippingPolls) answer()
          const queues = progress(group)
          if (queues.length > 0 && queues.every(({ lag }) => lag === 0) && world.watchers.delete(watch))
            resume(Effect.void)
        }
        const watch = (): void => {
          if (!due) world.background.soon(check)
          due = true
        }
        world.watchers.add(watch)
        watch()
        return Effect.sync(() => world.watchers.delete(watch))
      }),
    requests: requests as Contents["requests"],
    connections: Effect.sync(() => all.reduce((sum, server) => sum + server.sessions.size, 0)),
    put: (message) => put(servers, { ...message, topic: wireName(namespace, message.topic) }),
    createTopic: Effect.fnUntraced(function* (name, given) {
      const topic = wireName(namespace, name)
      const fault = topicNameFault(topic)
      if (fault !== undefined) return yield* new InvalidConfigError({ field: `topics.${name}`, reason: fault })
      const { brokers, messageType, queues } = yield* Opt.check(TopicLayout, given, `topics.${name}`)
      const holders = brokers?.map((broker) => named(`topics.${name}.brokers`, masters, broker))
      for (const broker of holders === undefined ? masters : yield* Effect.all(holders)) {
        broker.setTopic(topic, {
          ...topicConfig(queues),
          ...(messageType && { attributes: { "message.type": messageType } }),
        })
      }
    }),
    createGroup: (group) =>
      Effect.sync(() => {
        for (const broker of masters) broker.group(wireName(namespace, group)).config ??= defaultGroupConfig
      }),
  }
}
