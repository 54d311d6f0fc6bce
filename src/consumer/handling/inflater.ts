import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import * as Semaphore from "effect/Semaphore"
import type { InvalidMessageError } from "../../model/errors.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import { toReceived } from "../../protocol/Received.ts"
import { SysFlag } from "../../protocol/SysFlag.ts"
import { ByteBudget } from "../../runtime/byteBudget.ts"
import type { Delivery } from "./delivery.ts"

/** One call of a handler, and the inflated bytes that it holds. */
export interface Call {
  readonly deliveries: ReadonlyArray<Delivery>
  /** The size of each. */
  inflated: Array<number> | undefined
}

export type Opened = Result.Result<ReceivedMessage, InvalidMessageError>

/** Bounds the inflated bodies in handlers, which can be a thousand times their stored size. */
export interface Inflater {
  /** The call's messages, or as many of the first as there is room for. It waits for room for one. */
  readonly open: (call: Call) => Effect.Effect<ReadonlyArray<Opened>>
  readonly release: (call: Call) => void
}

const isCompressed = ({ stored }: Delivery): boolean => (stored.sysFlag & SysFlag.Compressed) !== 0

export const make = (limit: number): Inflater => {
  const budget = new ByteBudget(limit)
  // A size is known only afterwards, so one call inflates at a time. And only a call that holds nothing ever waits.
  const turn = Semaphore.makeUnsafe(1)

  /** Gives the size of the first message instead, if there is no room for it. */
  const openWhatFits = Effect.fnUntraced(function* (call: Call) {
    const opened: Array<Opened> = []
    for (const delivery of call.deliveries) {
      const result = yield* Effect.result(toReceived(delivery.stored, delivery.holder.origin, delivery.attempt))
      const isPaidFor = opened.length === 0 && call.inflated !== undefined
      if (isCompressed(delivery) && Result.isSuccess(result) && !isPaidFor) {
        const size = result.success.body.length
        if (!budget.tryTake(size)) return opened.length === 0 ? size : opened
        call.inflated ??= []
        call.inflated.push(size)
      }
      opened.push(result)
    }
    return opened
  })

  // It waits without its turn and without its body, so that smaller messages go on.
  const open: Inflater["open"] = (call) =>
    Effect.filterOrElse(
      call.deliveries.some(isCompressed) ? turn.withPermit(openWhatFits(call)) : openWhatFits(call),
      (result) => typeof result !== "number",
      (size) =>
        Effect.flatMap(
          budget.take(size, () => (call.inflated = [size])),
          () => open(call),
        ),
    )

  return {
    open,
    release: ({ inflated }) => {
      if (inflated !== undefined) for (const size of inflated) budget.release(size)
    },
  }
}
