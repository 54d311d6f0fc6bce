import * as Effect from "effect/Effect"
import { masterOf } from "../../cluster/masterOf.ts"
import type { OffsetError } from "../../cluster/offsets.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import type { ClientConfig } from "../../model/ClientConfig.ts"
import { BrokerError } from "../../model/errors.ts"
import type { MessageQueue } from "../../model/Message.ts"
import { retryTopic } from "../../protocol/names.ts"
import { Property } from "../../protocol/Properties.ts"
import { SendBack as Request } from "../../protocol/requests/pull.ts"
import { Send } from "../../protocol/requests/send.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { levelFor, longestLevelMillis, toDelayedRetry } from "../../protocol/RetryCopy.ts"
import { propertyOf, type StoredMessage } from "../../protocol/StoredMessage.ts"
import { makeCall } from "../../remoting/call.ts"
import type { RemotingClient } from "../../remoting/RemotingClient.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { Member } from "../group/member.ts"
import type { Failure } from "./failure.ts"

/** Has a queue's master copy a message to the group's retry or dead-letter topic. Success means that the copy is stored. */
export type SendBack = (
  queue: MessageQueue,
  stored: StoredMessage,
  failure: Failure,
) => Effect.Effect<void, OffsetError>

const noLimit = 2 ** 31 - 1

// 0 lets the broker choose.
const levelOf = ({ deadLetter, delayMillis }: Failure): number =>
  deadLetter ? -1 : delayMillis === undefined ? 0 : levelFor(delayMillis)

export const make: Effect.Effect<SendBack, never, ClientConfig | Member | RemotingClient | RouteCache | Supervisor> =
  Effect.gen(function* () {
    const { settings, wireGroup } = yield* Member
    const { background } = yield* Supervisor
    const routes = yield* RouteCache
    const call = yield* makeCall
    const retries = retryTopic(wireGroup)
    const lookAgain = Effect.ignore(routes.refresh(retries))
    const isUnseen = (brokerName: string): boolean =>
      settings.delivery !== "broadcast" && routes.peek(retries)?.brokers.has(brokerName) !== true

    return Effect.fnUntraced(function* ({ brokerName, topic }, stored, failure) {
      const address = yield* masterOf(routes.peek(topic), brokerName)
      if (isUnseen(brokerName)) yield* lookAgain
      const route = routes.peek(retries)
      if (route?.brokers.has(brokerName) && !route.readQueues.some((queue) => queue.brokerName === brokerName)) {
        const remark =
          "the group has no retry queue there, so the broker would discard the message; set its retryQueueNums to 1"
        return yield* new BrokerError({ address, code: ResponseCode.NoPermission, remark })
      }
      const originTopic = topic === retries ? (propertyOf(stored, Property.RetryTopic) ?? topic) : topic
      const { deadLetter, delayMillis = 0, isOnlyWaiting } = failure
      // The broker's own copy cannot carry the rest of a long wait.
      if (!deadLetter && (isOnlyWaiting || delayMillis > longestLevelMillis)) {
        const source = { consumerGroup: wireGroup, topic: originTopic, brokerName }
        const count = stored.reconsumeTimes + (isOnlyWaiting ? 0 : 1)
        const { code, remark } = yield* call(address, Send, toDelayedRetry(stored, source, delayMillis, count))
        if (code !== ResponseCode.Success) return yield* new BrokerError({ address, code, remark })
      } else
        yield* call(address, Request, {
          group: wireGroup,
          brokerName,
          offset: stored.commitLogOffset,
          delayLevel: levelOf(failure),
          // We count the attempts and say when they are over, so that every dead letter is logged.
          maxReconsumeTimes: noLimit,
          originMsgId: propertyOf(stored, Property.Id),
          originTopic,
          unitMode: false,
        })
      if (isUnseen(brokerName)) background.fork(lookAgain)
    })
  })
