/** What the producers and members of a run share, on the fake and on real clusters alike. */
import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Logger from "effect/Logger"
import * as References from "effect/References"
import * as Supervisor from "effect/Supervisor"
import type { ReceivedMessage, RequestHook } from "../../src/index.ts"
import { decodeOffsetId } from "../../src/protocol/OffsetId.ts"
import { CommitOffset } from "../../src/protocol/requests/offsets.ts"
import { SendBack } from "../../src/protocol/requests/pull.ts"
import type { Dice } from "./Dice.ts"
import type { Copy, Fact } from "./History.ts"

export const topic = "orders"

export interface Workload {
  readonly dice: Dice
  readonly record: (fact: Fact) => void
  /** A number that no message or handler run has yet. */
  readonly next: () => number
  /** The application's database: the transactions whose local work took effect. */
  readonly committed: Set<number>
  isSending: boolean
}

export const makeWorkload = (dice: Dice, record: Workload["record"]): Workload => {
  let count = 0
  return { dice, record, next: () => ++count, committed: new Set(), isSending: true }
}

/** An application with a client of its own. Nothing that it does after a crash counts. */
export class Process {
  readonly name: string
  readonly workload: Workload
  hasCrashed = false

  constructor(name: string, workload: Workload) {
    this.name = name
    this.workload = workload
  }

  record(fact: Fact): void {
    if (!this.hasCrashed) this.workload.record(fact)
  }

  /** Notes each commit as it leaves, and each send-back once the broker has confirmed it. */
  readonly requestHook: RequestHook = (_, command, next) => {
    if (command.code === CommitOffset.code) {
      const { brokerName, commitOffset: offset, consumerGroup: group, ...queue } = CommitOffset.decode(command)
      this.record({ type: "commit", group, queue: `${brokerName}/${queue.topic}/${queue.queueId}`, offset })
    }
    if (command.code !== SendBack.code) return next(command)
    const { brokerName, group, offset } = SendBack.decode(command)
    return Effect.map(next(command), (reply) => {
      if (reply.code === 0) this.record({ type: "sentBack", group, place: `${brokerName}/${offset}` })
      return reply
    })
  }
}

/** A body is the message's number, then what its handler is to do. */
export const idOf = (message: ReceivedMessage): number => Number.parseInt(message.text)

export const copyOf = (message: ReceivedMessage): Copy => ({
  id: idOf(message),
  queue: `${message.queue.brokerName}/${message.queue.topic}/${message.queue.queueId}`,
  offset: message.queueOffset,
  place: `${message.queue.brokerName}/${decodeOffsetId(message.offsetMessageId)?.commitLogOffset}`,
})

/** The one defect that is expected. */
export const handlerDefect = "a defect in a handler"

/** Services that count the live fibers, and put logs and defects into the history. */
export const makeWatch = (record: Workload["record"]) => {
  const watch = { fibers: 0 }
  const supervisor: Supervisor.Supervisor = {
    onStart: () => watch.fibers++,
    onEnd: (_, exit) => {
      watch.fibers--
      if (Exit.isSuccess(exit)) return
      if (exit.cause.reasons.some((reason) => Cause.isDieReason(reason) && reason.defect !== handlerDefect)) {
        record({ type: "defect", text: Cause.pretty(exit.cause) })
      }
    },
    onBlock: () => {},
    onUnblock: () => {},
  }
  const logger = Logger.make(({ fiber, message }) =>
    record({
      type: "log",
      text: [...Object.values(fiber.getRef(References.CurrentLogAnnotations)), message].join(": "),
    }),
  )
  const context = Context.add(Context.make(Supervisor.Supervisor, supervisor), Logger.CurrentLoggers, new Set([logger]))
  return Object.assign(watch, { context })
}
