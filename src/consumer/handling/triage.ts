import * as Effect from "effect/Effect"
import { mastersOf } from "../../cluster/Route.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import { InvalidMessageError } from "../../model/errors.ts"
import { accepts } from "../../protocol/Filter.ts"
import { retryTopic } from "../../protocol/names.ts"
import { Property } from "../../protocol/Properties.ts"
import { waitLeft } from "../../protocol/RetryCopy.ts"
import { propertyOf } from "../../protocol/StoredMessage.ts"
import { Member } from "../group/member.ts"
import { Peers } from "../group/peers.ts"
import type { CheckedSubscription } from "../group/subscriptions.ts"
import type { Delivery, Outcome } from "./delivery.ts"

type Subscribed = CheckedSubscription | undefined

// The first pass reaches the right member as a rule. Later ones only wait for a change in the group.
const [firstPassMillis, laterPassMillis] = [1000, 10_000]

/** Finds the messages that are not for this member's handler, or not yet. */
export const make = Effect.gen(function* () {
  const { everSubscribed, wireGroup } = yield* Member
  const [peers, routes] = yield* Effect.all([Peers, RouteCache])
  const ownRetryTopic = retryTopic(wireGroup)

  const mustWait = ({ hasWaited, stored }: Delivery): boolean => !hasWaited && waitLeft(stored) > 0
  const isWanted = (subscription: Subscribed, { stored }: Delivery): boolean =>
    subscription !== undefined && accepts(subscription.filter, stored)

  /** True for almost every message, and quick. */
  const isForHandler = (subscription: Subscribed, delivery: Delivery): boolean =>
    delivery.stored.topic === ownRetryTopic
      ? !mustWait(delivery) && isWanted(subscription, delivery)
      : !peers.state.hasWidened || isWanted(subscription, delivery)

  // A member may have joined since the last look, and its retries must not lose an attempt here.
  const lookAgain = Effect.suspend(() => {
    const route = routes.peek(ownRetryTopic)
    return Effect.isSuccess(
      Effect.firstSuccessOf([...(route ? mastersOf(route) : []).map(peers.look), Effect.fail("none")]),
    )
  })

  /** What becomes of each message in place of a handler's run: an outcome, a failure, or undefined to run it. */
  const decide = Effect.fnUntraced(function* (subscription: Subscribed, deliveries: ReadonlyArray<Delivery>) {
    const topicOf = ({ stored }: Delivery): string =>
      stored.topic === ownRetryTopic ? (propertyOf(stored, Property.RetryTopic) ?? "") : stored.topic
    const isForPeer = (delivery: Delivery): boolean =>
      peers.filtersOf(topicOf(delivery)).some((filter) => accepts(filter, delivery.stored))
    const isStray = (delivery: Delivery): boolean => !isWanted(subscription, delivery) && !isForPeer(delivery)
    const isSure = !deliveries.some(isStray) || ((yield* lookAgain) && !peers.isLearning())

    return deliveries.map((delivery): Outcome | InvalidMessageError | undefined => {
      const { stored } = delivery
      const isRetry = stored.topic === ownRetryTopic
      if (isForHandler(subscription, delivery)) return undefined
      if (isRetry && mustWait(delivery))
        return { deadLetter: false, delayMillis: waitLeft(stored), isOnlyWaiting: true }
      // A subscription that was taken away may be added again.
      if (subscription === undefined && everSubscribed.has(topicOf(delivery)) && !isForPeer(delivery))
        return { deadLetter: false, delayMillis: laterPassMillis, isOnlyWaiting: true }
      if (isForPeer(delivery) || !isSure) {
        const delayMillis = isRetry ? laterPassMillis : firstPassMillis
        return { deadLetter: false, delayMillis, isOnlyWaiting: true, isPassedOn: true }
      }
      // The member that wanted it has left, so it is like any other that the filter leaves out.
      if (!isRetry) return "handled"
      // The group once began to handle it, under an earlier filter.
      if (subscription !== undefined && propertyOf(stored, Property.PassedOn) === undefined) return undefined
      const field = subscription === undefined ? "topic" : "tag"
      return new InvalidMessageError({
        field,
        reason: `it is a retry of a ${field} that this member does not subscribe to, nor any other`,
      })
    })
  })

  return { isForHandler, decide }
})
