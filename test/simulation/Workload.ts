/** What the producers and members of a run share, on the fake and on real clusters alike. */
import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Logger from "effect/Logger"
import * as References from "effect/References"
import * as Supervisor from "effect/Supervisor"
import type { Command, ReceivedMessage, RequestHook } from "../../src/index.ts"
import { decodeProperties } from "../../src/protocol/Properties.ts"
import { GetConsumerConnections } from "../../src/protocol/requests/membership.ts"
import { Send } from "../../src/protocol/requests/send.ts"
import { CommitOffset } from "../../src/protocol/requests/offsets.ts"
import { Pull, SendBack } from "../../src/protocol/requests/pull.ts"
import type { Dice } from "./Dice.ts"
import type { Copy, Fact } from "./History.ts"

export const topic = "orders"
/** For a member that adds `topic` and takes it away while it runs. */
export const quietTopic = "quiet"

export interface Workload {
  readonly dice: Dice
  readonly record: (fact: Fact) => void
  /** A number that no message or handler run has yet. */
  readonly next: () => number
  /** The application's database: the transactions whose local work took effect. */
  readonly committed: Set<number>
  /** The process that last pulled each queue of each group. */
  readonly pullers: Map<string, string>
  isSending: boolean
  isPaused: boolean
}

export const makeWorkload = (dice: Dice, record: Workload["record"]): Workload => {
  let count = 0
  return {
    dice,
    record,
    next: () => ++count,
    committed: new Set(),
    pullers: new Map(),
    isSending: true,
    isPaused: false,
  }
}

/** An application with a client of its own. Nothing that it does after a crash counts. */
export class Process {
  readonly name: string
  readonly workload: Workload
  hasCrashed = false
  /** How far its wall clock is from the brokers'. */
  skew = 0
  /** The share of its requests for which its hook throws. */
  defects = 0
  /** For a member that wants only `paid`, its group. */
  narrowIn: string | undefined

  constructor(name: string, workload: Workload) {
    this.name = name
    this.workload = workload
  }

  record(fact: Fact): void {
    if (!this.hasCrashed) this.workload.record(fact)
  }

  #noteReply({ code, extFields }: Command.Command, reply: Command.Command, address: string): void {
    const { b: sentTo = "", bname, consumerGroup: group = "", queueId, queueOffset, topic: pulled } = extFields
    if (code === SendBack.code && reply.code === 0) {
      this.record({ type: "sentBack", group: extFields.group ?? "", place: `${bname}/${extFields.originMsgId}` })
    } else if (code === Send.code && /^%(RETRY|DLQ)%/.test(sentTo) && [0, 10, 11, 12].includes(reply.code)) {
      const place = `${extFields.n}/${decodeProperties(extFields.i ?? "").UNIQ_KEY}`
      this.record({ type: "sentBack", group: extFields.a ?? "", place })
    } else if (code === Pull.code && [0, 19, 20, 21].includes(reply.code)) {
      const queue = `${bname}/${pulled}/${queueId}`
      const last = this.workload.pullers.get(`${group} ${queue}`)
      const isPastEnd = reply.code === 21 && Number(queueOffset) > Number(reply.extFields.maxOffset)
      // A slave's end says nothing, since it may only be behind.
      if (isPastEnd && /:11\d{3}$/.test(address)) return
      this.workload.pullers.set(`${group} ${queue}`, this.name)
      // Reading one message at 0 can be a look at what lies before offset 1.
      const isFromStart = queueOffset === "0" && extFields.maxMsgNums !== "1"
      if (last !== this.name && !isFromStart) this.record({ type: "takeOver", group, queue, isPastEnd })
    } else if (code === GetConsumerConnections.code && this.narrowIn !== undefined) {
      const isSeen = reply.code === 0 && Buffer.from(reply.body).includes(wideMark)
      const broker = `broker-${(10 + (Number(address.slice(-3)) - 911) / 10).toString(36)}`
      if (!isSeen && [0, 206].includes(reply.code)) this.record({ type: "unseen", group: this.narrowIn, broker })
    }
  }

  /** Notes each commit as it leaves, and each send-back once the broker has confirmed it. */
  readonly requestHook: RequestHook = (address, command, next) => {
    if (this.defects > 0 && this.workload.dice.chance(this.defects)) return Effect.die(serviceDefect)
    if (command.code === CommitOffset.code) {
      const { brokerName, commitOffset: offset, consumerGroup: group, ...queue } = CommitOffset.decode(command)
      this.record({ type: "commit", group, queue: `${brokerName}/${queue.topic}/${queue.queueId}`, offset })
    }
    return Effect.map(next(command), (reply) => {
      this.#noteReply(command, reply, address)
      return reply
    })
  }
}

/** In the name of each member that wants `refunded` too. */
export const wideMark = "wide"

/** A body is the message's number, then what its handler is to do. */
export const idOf = (message: ReceivedMessage): number => Number.parseInt(message.text)

export const copyOf = (message: ReceivedMessage): Copy => ({
  id: idOf(message),
  queue: `${message.queue.brokerName}/${message.queue.topic}/${message.queue.queueId}`,
  offset: message.queueOffset,
  place: `${message.queue.brokerName}/${message.messageId}`,
  tag: message.tag,
  orderKey: message.orderKey,
})

/** The defects that are expected. */
export const handlerDefect = "a defect in a handler"
const serviceDefect = "a defect in a hook"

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
