import type * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Latch from "effect/Latch"
import * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import type { Heartbeat } from "../cluster/Heartbeat.ts"
import type { RouteCache } from "../cluster/RouteCache.ts"
import { ClientConfig } from "../model/ClientConfig.ts"
import type {
  AccessDeniedError,
  DuplicateGroupError,
  InvalidConfigError,
  InvalidNameError,
  UnsupportedFeatureError,
} from "../model/errors.ts"
import type { Health } from "../model/Health.ts"
import type { MessageQueue } from "../model/Message.ts"
import { Namespace } from "../naming/Namespace.ts"
import { Validators } from "../naming/Validators.ts"
import type { MessageTrace } from "../producer/MessageTrace.ts"
import { everything } from "../protocol/Filter.ts"
import { retryTopic } from "../protocol/names.ts"
import type { RemotingClient } from "../remoting/RemotingClient.ts"
import { backgroundContext } from "../runtime/background.ts"
import { ByteBudget } from "../runtime/byteBudget.ts"
import * as Metrics from "../runtime/metrics.ts"
import { finishWithin } from "../runtime/shutdown.ts"
import { takeOver } from "../runtime/succession.ts"
import { Supervisor } from "../runtime/supervisor.ts"
import * as BrokerRequests from "./group/brokerRequests.ts"
import { Failures, type Refusal } from "./group/failures.ts"
import { Member } from "./group/member.ts"
import * as Membership from "./group/membership.ts"
import * as Peers from "./group/peers.ts"
import { checkSubscriptions, type Subscription } from "./group/subscriptions.ts"
import * as Processor from "./handling/processor.ts"
import { Runner } from "./handling/runner.ts"
import * as SendBack from "./handling/sendBack.ts"
import { type Checked, toSettings } from "./options.ts"
import * as PopSource from "./pop/popSource.ts"
import * as PullSource from "./pull/pullSource.ts"
import type { RebalanceService } from "./RebalanceService.ts"
import type { Source } from "./source.ts"

/** What a consumer needs, all of which `RocketMQ.layer` provides. */
export type Services =
  | ClientConfig
  | Health
  | Heartbeat
  | MessageTrace
  | Namespace
  | RebalanceService
  | RemotingClient
  | RouteCache
  | Validators

/** What starting a consumer can fail with. */
export type StartError =
  | AccessDeniedError
  | DuplicateGroupError
  | InvalidConfigError
  | InvalidNameError
  | UnsupportedFeatureError

/** A running consumer. */
export interface Consumer {
  /** Starts no more handlers. The running ones finish, and the member keeps its queues. */
  readonly pause: Effect.Effect<void>
  readonly resume: Effect.Effect<void>
  /** The queues of its topics that this member owns now, then each change. It ends when the consumer closes. */
  readonly assignments: Stream.Stream<ReadonlyArray<MessageQueue>>
  /** Fails when a broker keeps refusing for a reason that an operator must fix. The consumer itself goes on trying. */
  readonly failure: Effect.Effect<never, Refusal>
}

/** For a stream: whether its reader has asked for another message. */
type IsWanted = () => boolean

// For the finalizers of handlers that were interrupted.
const graceMillis = 1000

const makeMember = Effect.fnUntraced(function* (options: Checked, given: ReadonlyArray<Subscription>) {
  const { unwrap, wrap } = yield* Namespace
  const settings = yield* toSettings(options)
  const wireGroup = wrap(settings.group)
  yield* (yield* Validators).checkGroup(wireGroup, "consumer")
  const subscriptions = yield* checkSubscriptions(wireGroup, given)
  const filters = new Map([...subscriptions].map(([topic, { filter }]) => [topic, filter]))
  if (settings.delivery !== "broadcast") filters.set(retryTopic(wireGroup), everything)
  return Member.of({
    settings,
    wireGroup,
    subscriptions,
    filters,
    labelOf: ({ brokerName, queueId, topic }) => `${unwrap(topic)} (${brokerName}, queue ${queueId})`,
  })
})

const warnOfDisorder = Effect.flatMap(Member, ({ settings, subscriptions }) => {
  const topics = [...subscriptions.values()].flatMap(({ hasOrderKey, topic }) => (hasOrderKey ? [topic] : []))
  return settings.ordered || topics.length === 0
    ? Effect.void
    : Effect.logWarning(
        `Group ${settings.group} is not ordered, so it can handle the messages of one orderKey of ${topics.join(", ")} out of order. Set ordered: true to keep their order.`,
      )
})

/** Joins the group and starts the source. A stream has no `handlerContext`. */
const run = Effect.fnUntraced(function* (handlerContext: Context.Context<never> | undefined) {
  const { clientId, shutdownTimeout } = yield* ClientConfig
  const { unwrap } = yield* Namespace
  const { delivery, group } = (yield* Member).settings
  const runner = yield* Runner.key
  const budget = yield* ByteBudget.key
  const closed = yield* Effect.acquireRelease(Latch.make(false), Latch.open)

  const membership = yield* Membership.make
  let progress: Source["progress"] = () => new Map()
  yield* BrokerRequests.serveRunningInfo(membership, () => progress())
  yield* membership.join
  yield* warnOfDisorder
  const source = yield* delivery === "pop" ? PopSource.make : PullSource.make("subscribed topics")
  progress = source.progress
  yield* Effect.addFinalizer(
    Effect.fnUntraced(function* () {
      source.stop()
      // A stream has no reader left to acknowledge what it gave out.
      if (handlerContext && (yield* finishWithin(shutdownTimeout, runner.drain()))) return
      const count = runner.abort()
      if (handlerContext) {
        yield* Effect.logWarning(
          `Group ${group} interrupted ${count} handlers that outlasted the shutdownTimeout. Their messages will come again.`,
        )
      }
      yield* finishWithin(graceMillis, runner.drain())
    }),
  )
  yield* BrokerRequests.serve(membership, source, handlerContext)
  yield* Metrics.observe(Metrics.lag, { client: clientId, group }, source.lag)
  yield* Metrics.observe(Metrics.consumerBufferedBytes, { client: clientId, group }, () => budget.used)

  const setPaused = (paused: boolean): Effect.Effect<void> =>
    Effect.sync(() => {
      runner.setPaused(paused)
      source.setPaused?.(paused)
    })
  const consumer: Consumer = {
    pause: setPaused(true),
    resume: setPaused(false),
    assignments: source.assignments.pipe(
      Stream.map((queues) => queues.map((queue) => ({ ...queue, topic: unwrap(queue.topic) }))),
      Stream.interruptWhen(closed.await),
    ),
    failure: Deferred.await((yield* Failures.key).firstRefusal),
  }
  return [consumer, runner] as const
})

/** Starts a consumer whose handlers run with the caller's services. A start that fails leaves nothing in the scope. */
export const start = Effect.fnUntraced(function* <R>(
  options: Checked,
  subscriptions: ReadonlyArray<Subscription<R>>,
  isWanted?: IsWanted,
): Effect.fn.Return<readonly [Consumer, Runner], StartError, Services | Scope.Scope | R> {
  const context = (yield* backgroundContext<R>()) as Context.Context<never>
  const member = yield* makeMember(options, subscriptions as ReadonlyArray<Subscription>)
  const { settings } = member
  const who = `group ${settings.group}`
  const makeRunner = Effect.gen(function* () {
    const { background, problems } = yield* Supervisor
    const [processor, stuck] = [yield* Processor.Processor, problems.flag("HandlerStuck", who)]
    return new Runner({ settings, background, processor, context, stuck, isWanted: isWanted ?? (() => true) })
  })
  const outer = yield* Effect.scope
  const scope = yield* Scope.fork(outer, "sequential")
  yield* Scope.provide(takeOver(yield* ClientConfig, `consumer ${member.wireGroup}`, outer), scope)
  return yield* run(isWanted === undefined ? context : undefined).pipe(
    Effect.provideServiceEffect(Runner.key, makeRunner),
    Effect.provideServiceEffect(Processor.Processor, Processor.make),
    Effect.provideServiceEffect(SendBack.SendBack, SendBack.make),
    Effect.provideServiceEffect(Peers.Peers, Peers.make),
    Effect.provideService(ByteBudget.key, new ByteBudget(settings.maxBufferedBytes)),
    Effect.provideServiceEffect(
      Failures.key,
      Effect.map(Supervisor, (supervisor) => new Failures(who, supervisor)),
    ),
    Effect.provideServiceEffect(Supervisor, Supervisor.make(who)),
    Effect.provideService(Member, member),
    Scope.provide(scope),
    Effect.onError((cause) => Scope.close(scope, Exit.failCause(cause))),
  )
})
