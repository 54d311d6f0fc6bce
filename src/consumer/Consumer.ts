import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Schema from "effect/Schema"
import type * as Scope from "effect/Scope"
import { ClientConfig } from "../model/ClientConfig.ts"
import * as Opt from "../model/options.ts"
import { Namespace } from "../naming/Namespace.ts"
import { RemotingClient } from "../remoting/RemotingClient.ts"
import { oncePer } from "../runtime/layers.ts"
import { fields, type Options } from "./options.ts"
import { type Consumer, type Services, start, type StartError } from "./start.ts"
import type * as Subscription from "./Subscription.ts"

export { deadLetterTopic } from "../protocol/names.ts"
export { DeadLetter, deadLetter, postpone, Postponed, retryAfter, RetryLater } from "./handling/failure.ts"
export type { Refusal } from "./group/failures.ts"
export type { Subscribe, SubscribeError } from "./subscribe.ts"
export type { LiteSubscription, SubscribeLite } from "./source.ts"
export type { From } from "./options.ts"
export { type Received, stream, type StreamError, type StreamOptions } from "./stream.ts"
export type { Consumer, Options, Services, StartError }

/** Any subscriptions, whatever their handlers need. */
export type Subscriptions = ReadonlyArray<Subscription.Subscription<unknown>>

/**
 * Joins a group and handles its messages, at least once each, while the scope lasts. Closing stops pulling, lets the
 * running handlers finish, commits and leaves.
 */
export const make = <const S extends Subscriptions>(
  options: Options,
  ...subscriptions: S
): Effect.Effect<Consumer, StartError, Services | Scope.Scope | Subscription.Services<S[number]>> =>
  Opt.check(Schema.Struct(fields), options).pipe(
    Effect.flatMap((checked) =>
      start(checked, subscriptions as ReadonlyArray<Subscription.Subscription<Subscription.Services<S[number]>>>),
    ),
    Effect.map(([consumer]) => consumer),
  )

/** The consumer that `Consumer.layer` started. Of several layers that are merged, it is the last one's. */
export class Running extends Context.Service<Running, Consumer>()("effect-rocketmq/Consumer/Running") {}

/**
 * One member for each client that it is provided with, while the layer lasts. What its handlers need, the layer needs.
 *
 * @example
 * ```ts
 * import { Effect } from "effect"
 * import { Consumer, Subscription } from "effect-rocketmq"
 *
 * export const Billing = Consumer.layer(
 *   { group: "billing" },
 *   Subscription.make("orders", ({ text }) => Effect.log("charging", text)),
 * )
 * ```
 */
export const layer = <const S extends Subscriptions>(
  options: Options,
  ...subscriptions: S
): Layer.Layer<Running, StartError, Services | Subscription.Services<S[number]>> =>
  oncePer([ClientConfig, Namespace, RemotingClient], Layer.effect(Running, make(options, ...subscriptions)))
