import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import * as Semaphore from "effect/Semaphore"
import type { InvalidMessageError } from "../../model/errors.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import { toReceived } from "../../protocol/Received.ts"
import { SysFlag } from "../../protocol/SysFlag.ts"
import { ByteBudget } from "../../runtime/byteBudget.ts"
import type { Delivery, Job } from "./delivery.ts"

/** A job, and the inflated bytes that it holds. */
export interface Holder {
  readonly job: Job
  /** The size of each. */
  inflated: ReadonlyArray<number>
}

type Opened = Result.Result<ReceivedMessage, InvalidMessageError>

/** Bounds the inflated bodies in handlers, which can be a thousand times their stored size. */
export interface Inflater {
  /** The job's messages, or as many of the first as there is room for. It waits for room for one. */
  readonly open: (holder: Holder) => Effect.Effect<ReadonlyArray<Opened>>
  readonly release: (holder: Holder) => void
}

const isCompressed = ({ stored }: Delivery): boolean => (stored.sysFlag & SysFlag.Compressed) !== 0

export const make = (limit: number): Inflater => {
  const budget = new ByteBudget(limit)
  // A size is known only afterwards, so one job inflates at a time. And only a job that holds nothing ever waits.
  const turn = Semaphore.makeUnsafe(1)

  /** Gives the size of the first message instead, if there is no room for it. */
  const openWhatFits = Effect.fnUntraced(function* (holder: Holder) {
    const opened: Array<Opened> = []
    for (const delivery of holder.job.deliveries) {
      const result = yield* Effect.result(toReceived(delivery.stored, holder.job.origin, delivery.attempt))
      const isPaidFor = opened.length === 0 && holder.inflated.length > 0
      if (isCompressed(delivery) && Result.isSuccess(result) && !isPaidFor) {
        const size = result.success.body.length
        if (!budget.tryTake(size)) return opened.length === 0 ? size : opened
        holder.inflated = [...holder.inflated, size]
      }
      opened.push(result)
    }
    return opened
  })

  // It waits without its turn and without its body, so that smaller messages go on.
  const open: Inflater["open"] = (holder) =>
    Effect.filterOrElse(
      holder.job.deliveries.some(isCompressed) ? turn.withPermit(openWhatFits(holder)) : openWhatFits(holder),
      (result) => typeof result !== "number",
      (size) =>
        Effect.flatMap(
          budget.take(size, () => (holder.inflated = [size])),
          () => open(holder),
        ),
    )

  return {
    open,
    release: ({ inflated }) => {
      for (const size of inflated) budget.release(size)
    },
  }
}
