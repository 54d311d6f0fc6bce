import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Semaphore from "effect/Semaphore"
import type { InvalidMessageError } from "../model/errors.ts"
import type { ReceivedMessage } from "../model/Message.ts"
import { toReceived } from "../protocol/Received.ts"
import { SysFlag } from "../protocol/SysFlag.ts"
import { Budget } from "./Budget.ts"
import type { Delivery, Job } from "./Source.ts"

/** A job, and the inflated bytes that it holds. */
export interface Holder {
  readonly job: Job
  inflated: number
}

type Opened = Exit.Exit<ReceivedMessage, InvalidMessageError>

/** Bounds the inflated bodies in handlers, which can be a thousand times their stored size. */
export interface Inflater {
  /** The job's messages, or as many of the first as there is room for. It waits for room for one. */
  readonly open: (holder: Holder) => Effect.Effect<ReadonlyArray<Opened>>
  readonly release: (holder: Holder) => void
}

const isCompressed = ({ stored }: Delivery): boolean => (stored.sysFlag & SysFlag.Compressed) !== 0

export const make = (limit: number): Inflater => {
  const budget = new Budget(limit)
  // A size is known only afterwards, so one job inflates at a time. And only a job that holds nothing ever waits.
  const turn = Semaphore.makeUnsafe(1)

  const open = Effect.fnUntraced(function* (holder: Holder) {
    const opened: Array<Opened> = []
    for (const delivery of holder.job.deliveries) {
      const exit = yield* Effect.exit(toReceived(delivery.stored, holder.job.origin, delivery.attempt))
      if (isCompressed(delivery) && Exit.isSuccess(exit)) {
        const size = exit.value.body.length
        if (opened.length === 0) yield* budget.take(size, () => (holder.inflated += size))
        else if (budget.tryTake(size)) holder.inflated += size
        else break
      }
      opened.push(exit)
    }
    return opened
  })

  return {
    open: (holder) => (holder.job.deliveries.some(isCompressed) ? turn.withPermit(open(holder)) : open(holder)),
    release: ({ inflated }) => budget.release(inflated),
  }
}
