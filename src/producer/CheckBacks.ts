import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import * as Stream from "effect/Stream"
import { RouteCache } from "../cluster/RouteCache.ts"
import { describe, InvalidConfigError } from "../model/errors.ts"
import { Namespace } from "../naming/Namespace.ts"
import { Validators } from "../naming/Validators.ts"
import { decodeProperties, Property } from "../protocol/Properties.ts"
import { toReceived } from "../protocol/Received.ts"
import { QueryMessages } from "../protocol/requests/adminMessages.ts"
import { makeCall } from "../remoting/call.ts"
import { makeEnd } from "./endTransaction.ts"
import type { ProducerSettings } from "./ProducerOptions.ts"
import type { ProducerCallbacks } from "./ProducerRegistry.ts"
import type { Check } from "./Transaction.ts"

/** A producer's answers to the brokers' questions about open transactions. */
export interface CheckBacks {
  /** Whether there is a check for this wire topic. */
  readonly covers: (topic: string) => boolean
  /** The ids of the transactions whose local effect is running in this process. */
  readonly running: Set<string>
  readonly answer: ProducerCallbacks["checkTransaction"]
}

const maxConcurrentChecks = 16

export const make = Effect.fnUntraced(function* <R>(settings: ProducerSettings, declared: ReadonlyArray<Check<R>>) {
  const { unwrap, wrap } = yield* Namespace
  const routes = yield* RouteCache
  const validators = yield* Validators
  const call = yield* makeCall
  const end = yield* makeEnd(settings)
  const context = yield* Effect.context<R>()
  const checking = yield* Semaphore.make(maxConcurrentChecks)
  const checks = new Map<string, Check<R>>()
  const running = new Set<string>()

  for (const check of declared) {
    const topic = wrap(check.topic)
    yield* validators.checkTopic(topic)
    if (checks.has(topic))
      return yield* new InvalidConfigError({ field: "transactions", reason: `${check.topic} has two checks` })
    checks.set(topic, check)
    // Watching the route gets its brokers a heartbeat, without which they have nobody to ask.
    yield* Effect.forkScoped(Stream.runDrain(routes.changes(topic)), { startImmediately: true })
  }

  // A broker that looks at a half message during its immunity queues a copy, overlooks a commit of the original, and
  // later asks about the copy; committing that would deliver it twice. In doubt, twice is better than never.
  const isDelivered = (address: string, topic: string, key: string): Effect.Effect<boolean> =>
    call(address, QueryMessages, {
      topic,
      key,
      indexType: "U",
      maxNum: 8,
      beginTimestamp: 0,
      endTimestamp: Number.MAX_SAFE_INTEGER,
    }).pipe(
      Effect.map(({ body }) =>
        body.some((found) => found.topic === topic && decodeProperties(found.properties)[Property.Id] === key),
      ),
      Effect.orElseSucceed(() => false),
    )

  const answer: CheckBacks["answer"] = Effect.fnUntraced(
    function* (address, { body: [stored], brokerName: named, commitLogOffset, tranStateTableOffset: queueOffset }) {
      const check = stored && checks.get(stored.topic)
      if (stored === undefined || check === undefined) return
      const brokers = [...(routes.peek(stored.topic)?.brokers.values() ?? [])]
      const brokerName = named ?? brokers.find(({ master }) => master === address)?.name
      const message = yield* toReceived(stored, { brokerName: brokerName ?? address, unwrap })
      const { messageId } = message
      if (running.has(messageId)) return
      const decision = (yield* isDelivered(address, stored.topic, messageId))
        ? "rollback"
        : yield* check.decide(message).pipe(Effect.provide(context), Effect.timeout(settings.transactionTimeout))
      if (decision !== "commit" && decision !== "rollback") return
      yield* end({ message, messageId, address, brokerName, commitLogOffset, queueOffset, fromCheck: true }, decision)
    },
    (effect) => checking.withPermit(effect),
    Effect.catchCause((cause) =>
      Cause.hasInterruptsOnly(cause)
        ? Effect.void
        : Effect.logError(
            `A transaction check of ${settings.group} failed, and counts as unknown: ${describe(Cause.squash(cause))}`,
          ),
    ),
  )

  const checkBacks: CheckBacks = { covers: (topic) => checks.has(topic), running, answer }
  return checkBacks
})
