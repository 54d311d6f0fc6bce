import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import { plainPull } from "../../cluster/offsets.ts"
import type { RouteCache } from "../../cluster/RouteCache.ts"
import * as SendBack from "../../cluster/sendBack.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import type { InvalidConfigError, InvalidNameError } from "../../model/errors.ts"
import type { MessageQueue } from "../../model/Message.ts"
import * as Opt from "../../model/options.ts"
import { toolsGroup } from "../../protocol/names.ts"
import { Property } from "../../protocol/Properties.ts"
import { isWhole } from "../../protocol/Received.ts"
import { LockQueues, UnlockQueues } from "../../protocol/requests/locks.ts"
import { CommitOffset } from "../../protocol/requests/offsets.ts"
import { Pull } from "../../protocol/requests/pull.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { damagedBody } from "../../protocol/RetryCopy.ts"
import { propertyOf } from "../../protocol/StoredMessage.ts"
import { makeCall } from "../../remoting/call.ts"
import type { RemotingClient } from "../../remoting/RemotingClient.ts"
import { type AdminError, BrokerNotReadyError, type GroupNotFoundError, type ServerError } from "../errors.ts"
import * as Names from "../names.ts"
import { across } from "../servers.ts"
import * as DeadLetters from "./deadLetters.ts"
import * as GroupLookup from "./groupLookup.ts"

/** The options of `admin.redrive`. */
export interface RedriveOptions {
  /** The most to redrive, over all brokers. Default: all that are there at the start. */
  readonly limit?: number | undefined
  /** Runs after each one, with the count so far. */
  readonly onProgress?: ((redriven: number) => Effect.Effect<void>) | undefined
}

const Options = Schema.Struct({
  limit: Opt.orElse(Opt.integer(), Number.MAX_SAFE_INTEGER),
  onProgress: Opt.optional(Opt.callback<NonNullable<RedriveOptions["onProgress"]>>()),
} satisfies Opt.FieldsOf<RedriveOptions>)

export interface RedriveOperation {
  /**
   * Gives each dead letter one more attempt, in this group only, and counts them. One that fails again becomes a dead
   * letter again.
   */
  readonly redrive: (
    group: string,
    options?: RedriveOptions,
  ) => Effect.Effect<number, InvalidNameError | InvalidConfigError | GroupNotFoundError | AdminError<number>>
}

interface Run {
  readonly group: string
  /** Owns the locks, so that two runs exclude each other even on one client. */
  readonly id: string
  readonly onProgress: RedriveOptions["onProgress"]
  readonly sendBack: SendBack.SendBack
  allowance: number
  redriven: number
}

// The lock lasts 60 seconds and is renewed for each page.
const pageSize = 16

export const make = Effect.gen(function* () {
  const { clientId } = yield* ClientConfig
  const names = yield* Names.make
  const call = yield* makeCall
  const lookup = yield* GroupLookup.make
  const deadLetters = yield* DeadLetters.make
  const context = yield* Effect.context<ClientConfig | RemotingClient | RouteCache>()
  let runs = 0

  // Not in the group's name: while that holds any lock, RocketMQ 5 dead-letters whatever is sent to its retry topic.
  const lockBody = (run: Run, mqSet: ReadonlyArray<MessageQueue>) => ({
    body: { consumerGroup: toolsGroup, clientId: run.id, mqSet },
  })

  const lock = Effect.fnUntraced(function* (address: string, run: Run, queues: ReadonlyArray<MessageQueue>) {
    const { body } = yield* call(address, LockQueues, lockBody(run, queues))
    if (body.lockOKMQSet.length === queues.length) return
    return yield* new BrokerNotReadyError({
      reason: "Another redrive of this group is running. If that one was killed, try again in a minute.",
    })
  })

  const redriveQueue = Effect.fnUntraced(function* (address: string, run: Run, waiting: DeadLetters.Waiting) {
    const { end, queue } = waiting
    const { group } = run
    for (let next = waiting.from; next < end && run.allowance > 0;) {
      yield* lock(address, run, [queue])
      const page = yield* call(address, Pull, {
        ...queue,
        ...plainPull,
        consumerGroup: group,
        queueOffset: next,
        maxMsgNums: Math.min(pageSize, end - next),
      })
      if (page.code === ResponseCode.PullNotFound) return
      for (const stored of page.body) {
        if (run.allowance === 0) return
        const commit = call(address, CommitOffset, {
          ...queue,
          consumerGroup: group,
          commitOffset: stored.queueOffset + 1,
        })
        if (!isWhole(stored) || propertyOf(stored, Property.DeadLetterReason) === damagedBody) {
          yield* Effect.logWarning(
            `The dead letter at offset ${stored.queueOffset} on ${queue.brokerName} is not redriven, because its body is damaged.`,
          )
          yield* commit
          continue
        }
        run.allowance--
        // The offset moves only once the copy is stored, and an interruption cannot come between the two.
        yield* Effect.gen(function* () {
          yield* run.sendBack(address, stored, {
            consumerGroup: group,
            brokerName: queue.brokerName,
            topic: propertyOf(stored, Property.RetryTopic) ?? queue.topic,
            reconsumeTimes: stored.reconsumeTimes + 1,
            delayLevel: 1,
            properties: {},
          })
          run.redriven++
          yield* commit
        }).pipe(Effect.uninterruptible)
        if (run.onProgress) yield* run.onProgress(run.redriven)
      }
      next = page.nextBeginOffset
    }
  })

  const redriveAt = Effect.fnUntraced(function* (address: string, run: Run): Effect.fn.Return<void, ServerError> {
    const queues = (yield* deadLetters.waitingAt(address, run.group)).map(({ queue }) => queue)
    if (queues.length === 0) return
    if ((yield* lookup.configAt(address, run.group))?.retryQueueNums === 0) {
      return yield* new BrokerNotReadyError({
        reason:
          "The group has no retry queue here, so the broker would discard the messages. Set its retryQueueNums to 1.",
      })
    }
    yield* Effect.gen(function* () {
      yield* lock(address, run, queues)
      // Read again: another run may have ended just before the lock was granted.
      for (const waiting of yield* deadLetters.waitingAt(address, run.group)) {
        if (queues.some(({ queueId }) => queueId === waiting.queue.queueId)) yield* redriveQueue(address, run, waiting)
      }
    }).pipe(Effect.ensuring(Effect.ignore(call(address, UnlockQueues, lockBody(run, queues)))))
  })

  const redrive: RedriveOperation["redrive"] = Effect.fn("Admin.redrive")(function* (name, given) {
    const options = yield* Opt.check(Options, given)
    const group = yield* names.group(name)
    const run: Run = {
      group,
      sendBack: yield* Effect.provideContext(SendBack.make(group), context),
      id: `${clientId}#redrive-${++runs}`,
      onProgress: options.onProgress,
      allowance: options.limit,
      redriven: 0,
    }
    return yield* across(
      `redrive the dead letters of ${name}`,
      (yield* lookup.find(run.group)).masters,
      (address) => redriveAt(address, run),
      () => run.redriven,
    )
  })

  return { redrive } satisfies RedriveOperation
})
