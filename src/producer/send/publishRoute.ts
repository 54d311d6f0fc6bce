import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import { MergeProof } from "../../cluster/mergeProof.ts"
import type { Route } from "../../cluster/Route.ts"
import type { RouteCacheService, RouteError } from "../../cluster/RouteCache.ts"
import { BrokerError, ConnectionError } from "../../model/errors.ts"
import { compareQueues, type MessageQueue } from "../../model/Message.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { IsReachable } from "../../runtime/parts.ts"
import type { SupervisorService } from "../../runtime/supervisor.ts"
import type { ProducerSettings } from "../options.ts"

/** A queue that takes sends, and how to reach it. */
export interface Target {
  readonly queue: MessageQueue
  /** The same queue under the user's name for the topic. */
  readonly plainQueue: MessageQueue
  readonly address: string
  readonly cluster: string
  /** Shared by the topic's queues on this broker. */
  readonly mergeProof: MergeProof
}

/** Where one topic's messages can go now. */
export interface Targets {
  readonly queues: ReadonlyArray<MessageQueue>
  /** What order keys hash over. It keeps the queues of a broker that has just left, so that the other keys stay put. */
  readonly keyQueues: ReadonlyArray<MessageQueue>
  /** Each writable broker's targets, by queue id. */
  readonly byBroker: ReadonlyMap<string, ReadonlyArray<Target>>
}

export interface PublishRouteContext {
  readonly routes: RouteCacheService
  readonly settings: ProducerSettings
  readonly now: () => number
  readonly report: SupervisorService["report"]
  readonly unwrap: (resource: string) => string
}

// Long enough for round robin to create the topic on every broker, rather than leave it on the first for good.
const provisionalMillis = 10 * 60_000
// A service that a probe has taken out of rotation sends nothing more, so a refusal must pass by itself.
const refusalMillis = 10_000

/** One topic's route as a producer needs it: with auto-creation, and with order keys kept in place. */
export class PublishRoute {
  readonly topic: string
  /** The user's name for it. */
  readonly plainTopic: string
  /** As a proxy's refusal last told it. It decides the form of an ordered message. */
  topicType: string | undefined = undefined
  readonly #context: PublishRouteContext
  /** When each broker that still has key queues stopped taking sends. */
  readonly #goneAt = new Map<string, number>()
  /** While the topic is being created: the auto-creation key's route, and ours made from it. */
  #provisional: { readonly template: Route; readonly route: Route; readonly until: number } | undefined
  /** Until when each broker counts as refusing writes. */
  readonly #refusingUntil = new Map<string, number>()
  #missingUntil = 0
  #route: Route | undefined
  #targets: Targets | undefined
  #validUntil = Infinity

  constructor(topic: string, context: PublishRouteContext) {
    this.topic = topic
    this.#context = context
    try {
      this.plainTopic = context.unwrap(topic)
    } catch (defect) {
      context.report("a send", Cause.die(defect))
      throw defect
    }
  }

  /** Whether the topic does not exist yet, so that a send would create it. */
  get isProvisional(): boolean {
    return this.#provisional !== undefined && this.#context.routes.peek(this.topic) === undefined
  }

  /** Why a broker of the route takes no sends, or with no name why none does. */
  whyClosed(brokerName: string | undefined): BrokerError | ConnectionError {
    const route = this.#route
    const closed = route?.closedToWrites?.find((name) => name === (brokerName ?? name))
    const { now, settings } = this.#context
    const left = (this.#goneAt.get(brokerName ?? "") ?? -Infinity) + settings.orderKeyGrace - now()
    const moves = left > 0 && left < Infinity && route?.fixedQueues === undefined && route?.writeQueues.length
    const keys = moves ? `. Its order keys move to the other brokers in ${Math.ceil(left / 1000)} s` : ""
    if (closed === undefined) {
      const cause = `the topic's route has no master there that takes writes${keys}`
      return new ConnectionError({ address: brokerName ?? "any broker", notSent: true, cause })
    }
    return new BrokerError({
      address: route?.brokers.get(closed)?.master ?? closed,
      code: ResponseCode.NoPermission,
      remark: `the topic has no write permission on ${closed}. Give it the permission read-write, and check brokerPermission${keys}`,
    })
  }

  /** Undefined when it needs a lookup. */
  peek(): Targets | undefined {
    try {
      const route = this.#choose(this.#context.routes.peek(this.topic))
      return route && this.#targetsOf(route)
    } catch (defect) {
      this.#context.report("RouteCache", Cause.die(defect))
      return undefined
    }
  }

  lookUp(): Effect.Effect<Targets, RouteError> {
    const { autoCreateKey } = this.#context.settings
    return this.#context.routes.get(this.topic).pipe(
      Effect.catchTag("TopicNotFoundError", (missing) =>
        autoCreateKey === undefined
          ? missing
          : this.#context.routes.get(autoCreateKey).pipe(
              Effect.catchTag("TopicNotFoundError", () => missing),
              Effect.flatMap((template) => this.#create(template)),
            ),
      ),
      Effect.map((route) => this.#targetsOf(route)),
      Effect.tapError(() => Effect.sync(() => (this.#missingUntil = this.#context.now() + refusalMillis))),
    )
  }

  /** Notes whether a broker stored a message, or failed for a reason other than its content or a short rush. */
  noteWrite(address: string, isRefused: boolean): void {
    if (isRefused) this.#refusingUntil.set(address, this.#context.now() + refusalMillis)
    else if (this.#refusingUntil.size > 0) this.#refusingUntil.delete(address)
  }

  /** Whether any broker takes writes. Undefined if the topic is not in use. */
  takesWrites(isReachable: IsReachable): boolean | undefined {
    const now = this.#context.now()
    for (const [address, until] of this.#refusingUntil) if (until <= now) this.#refusingUntil.delete(address)
    const targets = this.peek()
    if (targets === undefined) return now < this.#missingUntil ? false : undefined
    return [...targets.byBroker.values()].some(
      ([target]) => target !== undefined && isReachable(target.address) && !this.#refusingUntil.has(target.address),
    )
  }

  /** After a send that may have created the topic on this broker, so that this client's own consumers hear of it at once. */
  refreshIfNew(brokerName: string): Effect.Effect<void> | undefined {
    if (this.#provisional === undefined) return undefined
    const { routes } = this.#context
    return Effect.suspend(() =>
      routes.peek(this.topic)?.brokers.has(brokerName) ? Effect.void : Effect.ignore(routes.refresh(this.topic)),
    )
  }

  #provisionalFrom(template: Route, until: number): Route {
    const queues = template.writeQueues
      .filter(({ queueId }) => queueId < this.#context.settings.autoCreateQueues)
      .map((queue) => ({ ...queue, topic: this.topic }))
    const route = { ...template, topic: this.topic, readQueues: queues, writeQueues: queues, fixedQueues: undefined }
    this.#provisional = { template, route, until }
    return route
  }

  #create(template: Route): Effect.Effect<Route> {
    const route = this.#provisionalFrom(template, this.#context.now() + provisionalMillis)
    return Effect.as(
      Effect.logWarning(
        `The topic ${this.plainTopic} does not exist, so this send creates it. Set autoCreateTopics: false to refuse instead.`,
      ),
      route,
    )
  }

  #choose(real: Route | undefined): Route | undefined {
    if (this.#provisional === undefined) return real
    const { route: known, template, until } = this.#provisional
    const latest = this.#context.routes.peek(template.topic) ?? template
    const route = latest === template ? known : this.#provisionalFrom(latest, until)
    const everywhere = real && route.writeQueues.every(({ brokerName }) => real.brokers.has(brokerName))
    if (!everywhere && this.#context.now() < until) return route
    // Brokers that never got the topic did not leave its route, so their keys are not held.
    this.#provisional = this.#targets = undefined
    return real
  }

  #targetsOf(route: Route): Targets {
    const isValid = this.#validUntil === Infinity || this.#context.now() < this.#validUntil
    if (this.#targets !== undefined && route === this.#route && isValid) return this.#targets

    const byBroker = new Map<string, Array<Target>>()
    for (const queue of route.writeQueues) {
      const broker = route.brokers.get(queue.brokerName)
      if (broker?.master === undefined) continue
      const targets = byBroker.get(broker.name) ?? []
      byBroker.set(broker.name, targets)
      targets[queue.queueId] = {
        queue,
        plainQueue: { ...queue, topic: this.plainTopic },
        address: broker.master,
        cluster: broker.cluster,
        mergeProof: targets[0]?.mergeProof ?? new MergeProof(),
      }
    }
    const held = this.#heldQueues(byBroker, this.#context.now())
    const writableFixed =
      route.fixedQueues?.filter(({ brokerName, queueId }) => byBroker.get(brokerName)?.[queueId]) ?? []
    this.#route = route
    return (this.#targets = {
      byBroker,
      queues: writableFixed.length > 0 ? writableFixed : route.writeQueues,
      keyQueues: route.fixedQueues ?? [...route.writeQueues, ...held].toSorted(compareQueues),
    })
  }

  #heldQueues(writable: ReadonlyMap<string, unknown>, now: number): ReadonlyArray<MessageQueue> {
    const grace = this.#context.settings.orderKeyGrace
    const gone = (this.#targets?.keyQueues ?? []).filter(({ brokerName }) => !writable.has(brokerName))
    const goneAt = new Map(gone.map(({ brokerName }) => [brokerName, this.#goneAt.get(brokerName) ?? now]))
    this.#goneAt.clear()
    for (const [name, time] of goneAt) if (now < time + grace) this.#goneAt.set(name, time)
    this.#validUntil = Math.min(...this.#goneAt.values()) + grace
    return gone.filter(({ brokerName }) => this.#goneAt.has(brokerName))
  }
}
