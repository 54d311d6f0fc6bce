import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import type { MessageQueue } from "../../model/Message.ts"
import type { Filter } from "../../protocol/Filter.ts"
import { ByteBudget } from "../../runtime/byteBudget.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import type { FailureCount } from "../group/failures.ts"
import { Member } from "../group/member.ts"
import type { QueueOffset } from "./commits.ts"
import type { Continuity, Marks } from "./continuity.ts"
import type { ProcessQueue } from "./processQueue.ts"
import * as PullRequest from "./pullRequest.ts"

/** The queue that is pulled. */
export interface Owner {
  readonly queue: MessageQueue
  readonly offset: QueueOffset
  readonly pullFailures: FailureCount
  readonly marks: Marks
  readonly filter: Filter
  onPulled(pulled: PullRequest.Pulled): void
}

const maxPullCount = 256
// In less time than this, no broker restarts and no topic is made again.
const gapMillis = 500

/**
 * Makes the loop that keeps a process queue filled. The loop succeeds when the broker names another offset to start
 * again from. `share` is how many bytes may wait in one queue.
 */
export const make = Effect.fnUntraced(function* (share: () => number, continuity: Continuity) {
  const { labelOf, settings, wireGroup } = yield* Member
  const budget = yield* ByteBudget.key
  const { background } = yield* Supervisor
  const makePuller = yield* PullRequest.make(background)

  const warn = (queue: MessageQueue, offset: number, fact: string): Effect.Effect<void> =>
    Effect.logWarning(`Group ${settings.group} was at offset ${offset} of ${labelOf(queue)}, but ${fact}.`)

  return (owner: Owner, processQueue: ProcessQueue): Effect.Effect<number> => {
    const { marks, offset, pullFailures, queue } = owner
    const puller = makePuller(queue, wireGroup, owner.filter)
    // Whether the broker may have restarted unseen. Marks that are there already come from an earlier time as owner.
    let isInDoubt = marks.last !== undefined
    let repliedAt = Infinity
    // Bytes that are taken from the budget for a message that did not fit, and is pulled again.
    let reserved = 0

    const refund = (): void => {
      const bytes = reserved
      reserved = 0
      budget.release(bytes)
    }

    const check = (mayHaveRestarted: boolean): ReturnType<Continuity["check"]> =>
      continuity.check(
        queue,
        marks,
        { next: processQueue.next, position: processQueue.position ?? 0 },
        mayHaveRestarted,
      )

    /** If it cannot be checked, as while only a slave answers, the doubt stays for the next pull. */
    const endDoubt = (): Effect.Effect<number | void> =>
      Effect.match(check(true), {
        onFailure: () => undefined,
        onSuccess: (movedTo) => {
          // The filter left out the messages after the last mark, and others may have taken their offsets.
          if (isInDoubt) processQueue.next = Math.min(processQueue.next, (marks.last?.offset ?? Infinity) + 1)
          isInDoubt = false
          return movedTo
        },
      })

    const afterPastEnd = Effect.fnUntraced(function* ({ max, next: first }: PullRequest.Pulled) {
      const movedTo = marks.last && (yield* pullFailures.retry(Effect.suspend(() => check(true))))
      if (movedTo !== undefined) return movedTo
      const start =
        marks.last === undefined ? first : Math.min(marks.last.offset + 1, processQueue.position ?? max, max)
      yield* warn(queue, processQueue.next, `the queue ends at ${max}. It goes on from ${start}`)
      return start
    })

    const take = ({ max, messages, moved, next }: PullRequest.Pulled): Effect.Effect<number | void> => {
      const before = processQueue.next
      const newest = messages.at(-1)
      if (newest !== undefined) marks.saw(newest)
      const hasBudget = processQueue.add(messages, next, max, reserved)
      refund()
      if (processQueue.next === before) offset.refreshIfOld()
      if (moved === "expired")
        return warn(queue, before, `the broker has deleted the messages before ${next} as too old`)
      const { lastSize } = processQueue
      if (!hasBudget) return budget.take(lastSize, () => (reserved = lastSize))
      // A queue that is idle from the start needs a mark too.
      const needsMark = marks.checked === undefined && marks.checkedAt === -Infinity && next > 0
      return needsMark ? Effect.orElseSucceed(check(false), () => undefined) : Effect.void
    }

    /** Succeeds with the offset to start again from, if there is one. */
    const receive = (result: Result.Result<PullRequest.Pulled, unknown>): Effect.Effect<number | void> => {
      if (Result.isFailure(result)) {
        refund()
        offset.doubt()
        isInDoubt = true
        return Effect.sleep(pullFailures.pause)
      }
      const pulled = result.success
      const hasWaited = background.now() - repliedAt >= gapMillis
      repliedAt = background.now()
      owner.onPulled(pulled)
      if (pulled.moved === "reset" || pulled.moved === "elsewhere") return Effect.succeed(pulled.next)
      if (pulled.moved === "pastEnd") return afterPastEnd(pulled)
      // Other checks wait for the next commit. That is too late to keep order, or if the last mark is not yet checked.
      const checksNow = hasWaited && pulled.messages.length > 0 && (settings.ordered || marks.last !== marks.checked)
      if (marks.last === undefined || !(isInDoubt || (checksNow && continuity.isDue(marks)))) return take(pulled)
      const from = processQueue.next
      return Effect.flatMap(endDoubt(), (movedTo) => {
        if (movedTo !== undefined) return Effect.succeed(movedTo)
        return processQueue.next === from ? take(pulled) : Effect.void
      })
    }

    const pull = (): Effect.Effect<number | void> => {
      const count = Math.max(
        1,
        Math.min(reserved > 0 ? 1 : maxPullCount, Math.floor(share() / 2 / processQueue.lastSize)),
      )
      puller.filter = owner.filter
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
