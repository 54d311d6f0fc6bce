import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Random from "effect/Random"
import type { Message, MessageQueue } from "../model/Message.ts"
import { javaHash } from "../protocol/hash.ts"
import { monotonicClock } from "../runtime/background.ts"

/** One choice to make. Names are wire names. */
export interface Selection {
  readonly message: Message
  /** Never empty, sorted as in the Java client. With an `orderKey` it keeps the queues of brokers that have just left. */
  readonly queues: ReadonlyArray<MessageQueue>
  /** The brokers on which this message has already failed. */
  readonly failedBrokers: ReadonlySet<string>
}

/** How one request to a queue's broker went. */
export interface SendReport {
  readonly queue: MessageQueue
  /** In milliseconds. */
  readonly latency: number
  /** After `Unreachable` the producer probes the broker, and reports `Reachable` once it answers. */
  readonly outcome: "Stored" | "Refused" | "Unreachable" | "Reachable"
}

/** What `QueueSelector` provides. */
export interface QueueSelectorService {
  /** Gives one of `queues`. A message with an `orderKey` is asked about once; any other, before each try. */
  readonly select: (selection: Selection) => MessageQueue
  readonly report: (report: SendReport) => void
  /** True if any queue will do for a message with no `orderKey`. One choice then serves a run of them, as one request. */
  readonly anyQueue?: boolean
}

interface Standing {
  avoidUntil: number
  unreachableUntil: number
  strikes: number
}

const slowMillis = 1000
const shortestAvoidance = 2000
const longestAvoidance = 30_000
const maxTopics = 10_000

const at = (queues: Selection["queues"], index: number): MessageQueue => queues[index % queues.length] as MessageQueue

/** `start` says where in a topic's queues to begin looking, and `taken` hears where the search ended. */
const make = Effect.fnUntraced(function* (
  start: (topic: string) => number,
  taken: (topic: string, index: number) => void,
) {
  const now = yield* monotonicClock
  const standings = new Map<string, Standing>()

  const isAvoided = (standing: Standing | undefined): boolean =>
    standing !== undefined && now() < Math.max(standing.avoidUntil, standing.unreachableUntil)

  const select = ({ failedBrokers, message, queues }: Selection): MessageQueue => {
    // The queue of Java's SelectMessageQueueByHash, so that producers in both languages agree.
    if (message.orderKey !== undefined) return at(queues, Math.abs(javaHash(message.orderKey) % queues.length))
    const first = start(message.topic)
    let best = first
    let lowest = Infinity
    for (let index = first; index < first + queues.length && lowest > 0; index++) {
      const { brokerName } = at(queues, index)
      const cost = (failedBrokers.has(brokerName) ? 2 : 0) + (isAvoided(standings.get(brokerName)) ? 1 : 0)
      if (cost < lowest) [best, lowest] = [index, cost]
    }
    taken(message.topic, best % queues.length)
    return at(queues, best)
  }

  const report = ({ latency, outcome, queue }: SendReport): void => {
    let standing = standings.get(queue.brokerName)
    if (outcome === "Reachable" || (outcome === "Stored" && latency < slowMillis)) {
      if (standing === undefined) return
      standing.unreachableUntil = 0
      if (outcome === "Stored" && !isAvoided(standing)) standings.delete(queue.brokerName)
      return
    }
    if (standing === undefined)
      standings.set(queue.brokerName, (standing = { avoidUntil: 0, unreachableUntil: 0, strikes: 0 }))
    // The other requests that were in flight fail too, and are the same strike.
    if (!isAvoided(standing))
      standing.avoidUntil = now() + Math.min(shortestAvoidance * 2 ** standing.strikes++, longestAvoidance)
    if (outcome === "Unreachable") standing.unreachableUntil = now() + longestAvoidance
  }

  return QueueSelector.of({ select, report, anyQueue: true })
})

const anywhere = (random: Random.Random): number => Math.floor(random.nextDoubleUnsafe() * 2 ** 30)

/** Picks a queue: by order key, or else one whose broker has not lately failed or been slow. */
export class QueueSelector extends Context.Service<QueueSelector, QueueSelectorService>()(
  "effect-rocketmq/QueueSelector",
) {
  /** Takes each topic's queues in turn. */
  static readonly layer: Layer.Layer<QueueSelector> = Layer.effect(
    QueueSelector,
    Effect.flatMap(Random.Random, (random) => {
      const next = new Map<string, number>()
      return make(
        // A random start, or every short-lived process would use the first queue.
        (topic) => next.get(topic) ?? anywhere(random),
        (topic, index) => {
          if (next.size > maxTopics) next.clear()
          next.set(topic, index + 1)
        },
      )
    }),
  )

  /** Takes a queue at random. */
  static readonly layerRandom: Layer.Layer<QueueSelector> = Layer.effect(
    QueueSelector,
    Effect.flatMap(Random.Random, (random) =>
      make(
        () => anywhere(random),
        () => {},
      ),
    ),
  )
}
