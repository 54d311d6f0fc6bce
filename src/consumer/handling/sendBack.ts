import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import * as ClusterSendBack from "../../cluster/sendBack.ts"
import type { CallError } from "../../model/errors.ts"
import { retryTopic } from "../../protocol/names.ts"
import { Property } from "../../protocol/Properties.ts"
import { isWhole } from "../../protocol/Received.ts"
import { type Copy, damagedBody, levelFor, longestLevelMillis } from "../../protocol/RetryCopy.ts"
import { propertyOf } from "../../protocol/StoredMessage.ts"
import { Member } from "../group/member.ts"
import type { Delivery } from "./delivery.ts"
import type { Failure } from "./failure.ts"

/** Turns a failed message into a retry or a dead letter on its broker, for pull and POP alike. */
export class SendBack extends Context.Service<
  SendBack,
  {
    /** Waits for one of a broker's few turns, so that a handler that always fails cannot flood it. */
    readonly inTurn: <A, E>(brokerName: string, request: Effect.Effect<A, E>) => Effect.Effect<A, E>
    readonly send: (
      to: { readonly address: string; readonly brokerName: string; readonly topic: string },
      delivery: Delivery,
      failure: Failure,
    ) => Effect.Effect<"stored" | "notDurable", CallError>
  }
>()("effect-rocketmq/consumer/SendBack") {}

const maxInFlight = 64
// As in Java, the first retry waits at this level, and each later one at the next.
const firstLevel = 3

const planOf = (
  { attempt, stored }: Delivery,
  failure: Failure,
): Omit<Copy, "consumerGroup" | "brokerName" | "topic"> => {
  const { deadLetter, delayMillis, isOnlyWaiting, isPassedOn, reason = "Error" } = failure
  if (deadLetter) {
    const properties = { [Property.DeadLetterReason]: isWhole(stored) ? reason : damagedBody }
    return { reconsumeTimes: attempt, delayLevel: undefined, properties }
  }
  const rest = Math.ceil((delayMillis ?? 0) - longestLevelMillis)
  return {
    reconsumeTimes: isOnlyWaiting ? attempt - 1 : attempt,
    delayLevel: delayMillis === undefined ? firstLevel + attempt - 1 : levelFor(delayMillis),
    properties: {
      ...(rest > 0 && { [Property.RetryWaitMillis]: String(rest) }),
      ...(isPassedOn && { [Property.PassedOn]: "true" }),
    },
  }
}

export const make = Effect.gen(function* () {
  const { settings, wireGroup } = yield* Member
  const sendBack = yield* ClusterSendBack.make(wireGroup)
  const turns = new Map<string, Semaphore.Semaphore>()

  return SendBack.of({
    inTurn: (brokerName, request) => {
      const turn = turns.get(brokerName) ?? Semaphore.makeUnsafe(Math.min(settings.concurrency, maxInFlight))
      turns.set(brokerName, turn)
      return turn.withPermit(request)
    },
    send: ({ address, brokerName, topic }, delivery, failure) => {
      const { stored } = delivery
      // Anywhere else, RETRY_TOPIC is left over from a service that forwarded one of its own retries.
      const firstTopic = topic === retryTopic(wireGroup) ? (propertyOf(stored, Property.RetryTopic) ?? topic) : topic
      return sendBack(address, stored, {
        ...planOf(delivery, failure),
        consumerGroup: wireGroup,
        brokerName,
        topic: firstTopic,
      })
    },
  })
})
