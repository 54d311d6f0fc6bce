import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import * as Offsets from "../../cluster/offsets.ts"
import type { MessageQueue } from "../../model/Message.ts"
import { everything } from "../../protocol/Filter.ts"
import { ByteBudget } from "../../runtime/byteBudget.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import type { FailureCount } from "../group/failures.ts"
import { Member } from "../group/member.ts"
import type { QueueOffset } from "./commits.ts"
import type { ProcessQueue } from "./processQueue.ts"
import * as PullRequest from "./pullRequest.ts"

/** The queue that is pulled. */
export interface Owner {
  readonly queue: MessageQueue
  readonly offset: QueueOffset
  readonly pullFailures: FailureCount
  onPulled(pulled: PullRequest.Pulled): void
}

const maxPullCount = 256

/**
 * Makes the loop that keeps a process queue filled. The loop succeeds when the broker names another offset to start
 * again from. `share` is how many bytes may wait in one queue.
 */
export const make = Effect.fnUntraced(function* (share: () => number) {
  const { labelOf, settings, subscriptions, wireGroup } = yield* Member
  const budget = yield* ByteBudget.key
  const offsets = yield* Offsets.makeAs(wireGroup)
  const makePuller = yield* PullRequest.make((yield* Supervisor).background)

  const warn = (queue: MessageQueue, offset: number, fact: string): Effect.Effect<void> =>
    Effect.logWarning(`Group ${settings.group} was at offset ${offset} of ${labelOf(queue)}, but ${fact}.`)

  // The broker lost the end of its log, and newer messages may have taken those offsets.
  const stepBack = Effect.fnUntraced(function* (
    { pullFailures, queue }: Owner,
    processQueue: ProcessQueue,
    end: number,
  ) {
    const seen = processQueue.lastStoredAt
    const unseen = seen === undefined ? end : yield* pullFailures.retry(offsets.at(queue, seen + 1))
    const offset = Math.min(end, unseen, processQueue.position ?? end)
    yield* warn(queue, processQueue.next, `the queue ends at ${end}. It goes on from ${offset}`)
    return offset
  })

  return (owner: Owner, processQueue: ProcessQueue): Effect.Effect<number> => {
    const { offset, pullFailures, queue } = owner
    const puller = makePuller(queue, wireGroup, subscriptions.get(queue.topic)?.filter ?? everything)
    // Bytes that are taken from the budget for a message that did not fit, and is pulled again.
    let reserved = 0

    const refund = (): void => {
      const bytes = reserved
      reserved = 0
      budget.release(bytes)
    }

    /** Succeeds with the offset to start again from, if the broker names one. */
    const receive = (result: Result.Result<PullRequest.Pulled, unknown>): Effect.Effect<number | void> => {
      if (Result.isFailure(result)) {
        refund()
        offset.doubt()
        return Effect.sleep(pullFailures.pause)
      }
      const { max, messages, moved, next } = result.success
      const before = processQueue.next
      owner.onPulled(result.success)
      if (moved === "reset" || moved === "elsewhere") return Effect.succeed(next)
      if (moved === "pastEnd") return stepBack(owner, processQueue, next)
      const hasBudget = processQueue.add(messages, next, max, reserved)
      refund()
      if (processQueue.next === before) offset.refreshIfOld()
      if (moved === "expired")
        return warn(queue, before, `the broker has deleted the messages before ${next} as too old`)
      const { lastSize } = processQueue
      return hasBudget ? Effect.void : budget.take(lastSize, () => (reserved = lastSize))
    }

    const pull = (): Effect.Effect<number | void> => {
      const count = Math.max(
        1,
        Math.min(reserved > 0 ? 1 : maxPullCount, Math.floor(share() / 2 / processQueue.lastSize)),
      )
      return Effect.flatMap(pullFailures.attempt(puller.pull(processQueue.next, count)), receive)
    }

    // Not a generator, whose variables would keep the last messages in memory until the next reply.
    const loop = (movedTo: number | void): Effect.Effect<number> =>
      typeof movedTo === "number"
        ? Effect.succeed(movedTo)
        : Effect.flatMap(Effect.flatMap(processQueue.awaitRoom(), pull), loop)

    return Effect.ensuring(Effect.suspend(loop), Effect.sync(refund))
  }
})
