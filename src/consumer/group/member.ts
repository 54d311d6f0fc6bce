import * as Context from "effect/Context"
import type { MessageQueue } from "../../model/Message.ts"
import type { Settings } from "../options.ts"
import type { Filters } from "./disagreement.ts"
import type { CheckedSubscription } from "./subscriptions.ts"

/** Who this consumer is in its group. */
export class Member extends Context.Service<
  Member,
  {
    readonly settings: Settings
    readonly wireGroup: string
    /** By wire topic. */
    readonly subscriptions: ReadonlyMap<string, CheckedSubscription>
    /** Those of the subscriptions, and of the group's retry topic unless it broadcasts. */
    readonly filters: Filters
    /** A queue as logs name it. */
    readonly labelOf: (queue: MessageQueue) => string
  }
>()("effect-rocketmq/consumer/Member") {}
