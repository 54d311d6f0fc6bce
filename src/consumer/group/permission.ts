import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Result from "effect/Result"
import * as Features from "../../cluster/features.ts"
import { plainPull } from "../../cluster/offsets.ts"
import { readBansOf } from "../../cluster/readBans.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import type { CallError } from "../../model/errors.ts"
import { LitePull, Pull } from "../../protocol/requests/pull.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { isRefusal, makeCall } from "../../remoting/call.ts"
import { failuresToReport } from "../../runtime/backoff.ts"
import { finishWithin } from "../../runtime/shutdown.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { Wakeup } from "../../runtime/wakeup.ts"
import { type FailureCount, Failures } from "./failures.ts"
import { Member } from "./member.ts"

// A broker logs a line for each check, so a member makes few: each minute, those of the next topics in turn.
const checkMillis = 60_000
const topicsAtOnce = 8
const bannedMillis = 5000
// A frozen broker must not hold up the start.
const startMillis = 1000

// No subscription has so high a version. So the broker checks the group, and then refuses before it reads anything.
const question = { ...plainPull, sysFlag: 0, subVersion: 2n ** 63n - 1n, queueId: 0, queueOffset: 0, maxMsgNums: 1 }

interface Ban {
  readonly topic: string
  readonly brokerName: string
  readonly count: FailureCount
  tries: number
  /** The group does not exist there. */
  isMissing?: boolean
}

const isBan = (error: CallError): boolean =>
  isRefusal(error, ResponseCode.GroupNotExist) ||
  (error._tag === "BrokerError" && /can not consume by broadcast|is forbidden for topic/.test(error.remark))

/**
 * Finds out what a member's own requests would not: that its group does not exist, may not broadcast, or is banned from
 * a topic. It gives the check of one topic, and repeats it for all.
 */
export const make = Effect.gen(function* () {
  const { settings, subscriptions, wireGroup: consumerGroup } = yield* Member
  const [routes, features, call, failures] = yield* Effect.all([RouteCache, Features.make, makeCall, Failures.key])
  const { background, fork } = yield* Supervisor
  const bans = readBansOf(routes)
  const banned = new Map<string, Ban>()
  const wakeup = new Wakeup(background)

  const lift = (key: string): void => {
    const ban = banned.get(key)
    if (ban === undefined) return
    banned.delete(key)
    bans.set(consumerGroup, ban.topic, ban.brokerName, undefined)
    ban.count.succeeded()
  }
  yield* Effect.addFinalizer(() => Effect.sync(() => banned.forEach((_, key) => lift(key))))

  const ask = Effect.fnUntraced(function* (address: string, topic: string, brokerName: string) {
    const hasTopicBans = yield* features.has(address, "topicBans")
    const { isProxy } = yield* features.server(address)
    // RocketMQ 4 lets a missing group join, so that its own pulls are refused.
    if (!hasTopicBans && !isProxy && settings.delivery !== "broadcast") return
    // A proxy gives every pull a filter, so this names no queue. The broker gets no heartbeat through a proxy: only a
    // pull makes it create the group, and until then it refuses the commit of the start offsets.
    const queueId = isProxy ? -1 : 0
    yield* call(address, hasTopicBans || isProxy ? LitePull : Pull, {
      ...question,
      consumerGroup,
      topic,
      brokerName,
      queueId,
    })
  })

  const checkAt = Effect.fnUntraced(function* (address: string, topic: string, brokerName: string) {
    const key = `${topic} ${brokerName}`
    const answer = yield* Effect.result(ask(address, topic, brokerName))
    const error = Result.isFailure(answer) ? answer.failure : undefined
    if (error === undefined || !isBan(error)) {
      // A broker that does not know the member yet has not looked at the bans.
      const isAnswer = error === undefined || isRefusal(error, ResponseCode.SubscriptionNotLatest)
      return isAnswer || (error._tag === "BrokerError" && banned.get(key)?.isMissing) ? lift(key) : undefined
    }
    const ban = banned.get(key) ?? { topic, brokerName, count: failures.count("read from", brokerName), tries: 0 }
    banned.set(key, Object.assign(ban, { isMissing: isRefusal(error, ResponseCode.GroupNotExist) }))
    bans.set(consumerGroup, topic, brokerName, error)
    yield* ban.count.attempt(Effect.fail(error))
    wakeup.ringAt(background.now() + (++ban.tries < failuresToReport ? ban.count.pause : bannedMillis))
  })

  const check = (topic: string): Effect.Effect<void> => {
    const route = routes.peek(topic)
    const readable = route?.readQueues.filter(({ queueId }) => queueId === 0) ?? []
    return Effect.forEach(
      readable,
      ({ brokerName }) => {
        const master = route?.brokers.get(brokerName)?.master
        return master === undefined ? Effect.void : checkAt(master, topic, brokerName)
      },
      { concurrency: "unbounded", discard: true },
    )
  }

  let turn = 0
  let dueAt = background.now() + checkMillis
  const checkDue = Effect.gen(function* () {
    yield* wakeup.wait(Math.min(dueAt - background.now(), banned.size > 0 ? bannedMillis : Infinity))
    for (const [key, { brokerName, topic }] of banned) {
      if (!subscriptions.has(topic) || routes.peek(topic)?.brokers.has(brokerName) === false) lift(key)
    }
    const topics = new Set([...banned.values()].map(({ topic }) => topic))
    if (background.now() >= dueAt) {
      const all = [...subscriptions.keys()]
      for (let count = Math.min(topicsAtOnce, all.length); count > 0; count--)
        topics.add(all[turn++ % all.length] ?? "")
      dueAt = background.now() + checkMillis
    }
    yield* Effect.forEach(topics, check, { concurrency: topicsAtOnce, discard: true })
  })
  yield* fork("the check of the group's permission", Effect.forever(checkDue))

  return (topics: Iterable<string>): Effect.Effect<unknown> =>
    Effect.suspend(() => {
      const fiber = background.fork(Effect.forEach(topics, check, { concurrency: 32, discard: true }))
      return finishWithin(startMillis, Fiber.await(fiber))
    })
})
