import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import * as Tracer from "effect/Tracer"
import type { Heartbeat } from "../cluster/Heartbeat.ts"
import type { RouteCache } from "../cluster/RouteCache.ts"
import * as Background from "../runtime/background.ts"
import { ClientConfig } from "../model/ClientConfig.ts"
import type { InvalidNameError } from "../model/errors.ts"
import type { Health } from "../model/Health.ts"
import type { MessageQueue } from "../model/Message.ts"
import * as Metrics from "../runtime/metrics.ts"
import { finishWithin } from "../runtime/shutdown.ts"
import { Namespace } from "../naming/Namespace.ts"
import { Validators } from "../naming/Validators.ts"
import { retryTopic } from "../protocol/names.ts"
import type { RemotingClient } from "../remoting/RemotingClient.ts"
import { bind, type Subscription } from "./group/subscriptions.ts"
import { ByteBudget } from "./handling/byteBudget.ts"
import * as Callbacks from "./group/brokerRequests.ts"
import * as Membership from "./group/membership.ts"
import * as PopSource from "./pop/popSource.ts"
import * as Problems from "./group/problems.ts"
import * as Processor from "./handling/processor.ts"
import * as PullSource from "./pull/pullSource.ts"
import type { RebalanceService } from "./RebalanceService.ts"
import { Runner } from "./handling/runner.ts"
import * as Settings from "./options.ts"
import type { Member, Source } from "./handling/delivery.ts"
import type * as Telemetry from "./handling/telemetry.ts"

/** What a consumer needs, all of which `RocketMQ.layer` provides. */
export type Services =
  | ClientConfig
  | Health
  | Heartbeat
  | Namespace
  | RebalanceService
  | RemotingClient
  | RouteCache
  | Telemetry.Services
  | Validators

/** What starting a consumer can fail with. */
export type StartError = InvalidNameError | Membership.JoinError

/** A running consumer. */
export interface Consumer {
  /** Starts no more handlers. The running ones finish, and the member keeps its queues. */
  readonly pause: Effect.Effect<void>
  readonly resume: Effect.Effect<void>
  /** The queues of its topics that this member owns now, then each change. It ends when the consumer closes. */
  readonly assignments: Stream.Stream<ReadonlyArray<MessageQueue>>
  /** Fails when a broker keeps refusing in a way that only a person can lift. The consumer itself goes on trying. */
  readonly failure: Effect.Effect<never, Problems.Refusal>
}

/** How a stream's reader sets the pace. */
export interface Demand {
  readonly isWanted: () => boolean
}

// For the finalizers of handlers that were interrupted.
const graceMillis = 1000

const openSource = (member: Member): Effect.Effect<Source, StartError, Services | Scope.Scope> =>
  member.settings.delivery === "pop" ? PopSource.make(member) : PullSource.make(member)

const warnOfDisorder = ({ subscriptions, settings }: Member): Effect.Effect<void> => {
  const topics = [...subscriptions.values()].flatMap(({ hasOrderKey, topic }) => (hasOrderKey ? [topic] : []))
  return settings.ordered || topics.length === 0
    ? Effect.void
    : Effect.logWarning(
        `Group ${settings.group} is not ordered, so it can handle the messages of one orderKey of ${topics.join(", ")} out of order. Set ordered: true to keep it.`,
      )
}

const acquire = Effect.fnUntraced(function* (
  options: Settings.Options,
  given: ReadonlyArray<Subscription>,
  context: Context.Context<never>,
  demand: Demand | undefined,
): Effect.fn.Return<readonly [Consumer, Runner], StartError, Services | Scope.Scope> {
  const { clientId, shutdownTimeout } = yield* ClientConfig
  const { unwrap, wrap } = yield* Namespace
  const settings = yield* Settings.check(options)
  const { group } = settings
  const wireGroup = wrap(group ?? "")
  yield* (yield* Validators).checkGroup(wireGroup, "consumer")
  const subscriptions = yield* bind(wireGroup, given)

  const closed = yield* Effect.acquireRelease(Latch.make(false), Latch.open)
  const problems = yield* Problems.make(`group ${group}`)
  const background = yield* Background.make
  const budget = new ByteBudget(settings.maxBufferedBytes)
  const stuck = problems.flag("HandlerStuck", `group ${group}`)
  const processor = yield* Processor.make(settings, retryTopic(wireGroup), background)
  const runner = new Runner({
    settings,
    background,
    processor,
    context,
    stuck,
    isWanted: demand?.isWanted ?? (() => true),
  })
  const { deadLettered } = processor
  const member: Member = {
    settings,
    wireGroup,
    subscriptions,
    handlers: runner,
    budget,
    problems,
    background,
    deadLettered,
  }

  const membership = yield* Membership.join(member)
  yield* warnOfDisorder(member)
  const source = yield* openSource(member)
  yield* Effect.addFinalizer(
    Effect.fnUntraced(function* () {
      source.stop()
      // A stream has no reader left to acknowledge what it gave out.
      if (demand === undefined && (yield* finishWithin(shutdownTimeout, runner.drain()))) return
      const count = runner.abort()
      if (demand === undefined) {
        yield* Effect.logWarning(
          `Group ${group} interrupted ${count} handlers that outlasted the shutdownTimeout. Their messages will come again.`,
        )
      }
      yield* finishWithin(graceMillis, runner.drain())
    }),
  )

  const runDirectly: Callbacks.RunDirectly = (handling) =>
    Effect.flatMap(
      Effect.sync(() => background.fork(Effect.timeout(Effect.provide(handling, context), settings.handlerTimeout))),
      Fiber.join,
    )
  yield* Callbacks.serve(member, membership, source, demand === undefined ? runDirectly : undefined)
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
    failure: problems.firstRefusal,
  }
  return [consumer, runner]
})

/** Starts a consumer whose handlers run with the caller's services. A start that fails leaves nothing in the scope. */
export const open = <R>(
  options: Settings.Options,
  subscriptions: ReadonlyArray<Subscription<R>>,
  demand?: Demand,
): Effect.Effect<readonly [Consumer, Runner], StartError, Services | Scope.Scope | R> =>
  Effect.gen(function* () {
    // Handlers outlive the span that happened to be open at startup.
    const context = Context.omit(Tracer.ParentSpan)(yield* Effect.context<R>()) as Context.Context<never>
    const scope = yield* Scope.fork(yield* Effect.scope, "sequential")
    return yield* acquire(options, subscriptions as ReadonlyArray<Subscription>, context, demand).pipe(
      Scope.provide(scope),
      Effect.onError((cause) => Scope.close(scope, Exit.failCause(cause))),
    )
  })
