import * as Context from "effect/Context"
import type * as Effect from "effect/Effect"
import type { InvalidConfigError, InvalidNameError } from "../../model/errors.ts"
import type { MessageQueue } from "../../model/Message.ts"
import type { Filter } from "../../protocol/Filter.ts"
import type { Settings } from "../options.ts"
import type { Counts } from "./counts.ts"
import type { CheckedSubscription, Subscription } from "./subscriptions.ts"

/** Who this consumer is in its group. */
export class Member extends Context.Service<
  Member,
  {
    readonly settings: Settings
    readonly wireGroup: string
    /** By wire topic. `consumer.subscribe` changes it. */
    readonly subscriptions: Map<string, CheckedSubscription>
    /** Those of the subscriptions, and of the group's retry topic unless it broadcasts. */
    readonly filters: Map<string, Filter>
    /** The wire topics that it has or once had. */
    readonly everSubscribed: Set<string>
    /** With no subscription, those of the group's retry topic. */
    readonly countsOf: (subscription: CheckedSubscription | undefined) => Counts
    /** Checks a subscription that is to be added, whose handler will run in this context. */
    readonly check: (
      subscription: Subscription,
      context: Context.Context<never>,
    ) => Effect.Effect<CheckedSubscription, InvalidConfigError | InvalidNameError>
    /** A queue as logs name it. */
    readonly labelOf: (queue: MessageQueue) => string
  }
>()("effect-rocketmq/consumer/Member") {}
