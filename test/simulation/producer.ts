/** An application that sends in every way there is, and notes what it was told. */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import {
  type Message,
  Producer,
  type ProducerOptions,
  type ProducerService,
  type SendFailure,
  Transaction,
} from "../../src/index.ts"
import { idOf, type Process, topic } from "./Workload.ts"

export type Numbered = Message & { readonly id: number }

export const openProducer = (process: Process, options: Partial<ProducerOptions> = {}) =>
  Producer.make({
    group: "senders",
    autoCreateTopics: false,
    transactionTimeout: 2000,
    transactions: [
      Transaction.check(topic, (message) =>
        Effect.sync(() => (process.workload.committed.has(idOf(message)) ? "commit" : "rollback")),
      ),
    ],
    ...options,
  })

/** Makes a message, and notes that it is about to be sent. */
export const begin = (process: Process, mode: string, note: string, fields: Partial<Message> = {}): Numbered => {
  const id = process.workload.next()
  process.record({ type: "call", id, process: process.name, mode, key: fields.orderKey })
  // Not enumerable, because a send refuses a field that it does not know.
  return Object.defineProperty(
    { ...fields, topic, tag: id % 3 === 0 ? "refunded" : "paid", body: `${id} ${note}` },
    "id",
    { value: id },
  ) as Numbered
}

const outcomeOf = (exit: Exit.Exit<unknown, unknown>): string =>
  Exit.isSuccess(exit) ? "ok" : String((Cause.squash(exit.cause) as { _tag?: string })._tag ?? "interrupted")

const finish = (process: Process, { id }: Numbered, exit: Exit.Exit<unknown, SendFailure>, acknowledges = true) => {
  const error = Exit.isFailure(exit) ? Result.getOrUndefined(Cause.findError(exit.cause)) : undefined
  if (error?._tag === "InvalidMessageError") process.record({ type: "defect", text: error.message })
  if (Exit.isSuccess(exit) && acknowledges) process.record({ type: "promise", id, stored: true })
  if (error !== undefined && error._tag !== "NotDurableError" && !(error._tag === "SendError" && error.mayBeStored)) {
    process.record({ type: "promise", id, stored: false })
  }
  process.record({ type: "return", id, outcome: outcomeOf(exit) })
}

export const noted = <A>(
  process: Process,
  message: Numbered,
  send: Effect.Effect<A, SendFailure>,
  acknowledges = true,
) => Effect.onExit(send, (exit) => Effect.sync(() => finish(process, message, exit, acknowledges)))

const transact = (process: Process, producer: ProducerService, message: Numbered) => {
  const { committed, dice, record } = process.workload
  const { id } = message
  const commit = Effect.sync(() => {
    if (process.hasCrashed) return
    committed.add(id)
    record({ type: "promise", id, stored: true })
  })
  const local: Effect.Effect<unknown, unknown> = dice.pick([
    commit,
    commit,
    Effect.delay(commit, dice.between(1, 1500)),
    Effect.fail(Transaction.rollback("no")),
    // These three leave it to the check-back.
    Effect.andThen(commit, Effect.fail("the database's answer was lost")),
    Effect.fail("the database is down"),
    Effect.never,
  ])
  return Effect.onExit(producer.transaction(message, local), (exit) =>
    Effect.sync(() => {
      if (!committed.has(id)) record({ type: "promise", id, stored: false })
      process.record({ type: "return", id, outcome: outcomeOf(exit) })
    }),
  )
}

const modes = ["send", "send", "send", "async", "async", "async", "batch", "oneway", "impatient", "delayed"] as const

export interface Traffic {
  /** Between bursts. */
  readonly longestPause: number
  /** The share of messages that every handler fails on. */
  readonly poison: number
  /** Added to a tenth of the bodies. */
  readonly padding: string
}

const call = (process: Process, producer: ProducerService, key: string | undefined, { padding, poison }: Traffic) => {
  const { dice } = process.workload
  const mode = dice.chance(0.1) ? "transaction" : dice.pick(modes)
  const make = (fields: Partial<Message> = { orderKey: key }) =>
    begin(process, mode, (dice.chance(poison) ? "poison" : "plain") + (dice.chance(0.1) ? padding : ""), fields)
  if (mode === "transaction") return transact(process, producer, make({}))
  if (mode === "batch") {
    const messages = Array.from({ length: dice.between(2, 4) }, () => make())
    return Effect.match(producer.sendBatch(messages), {
      onSuccess: () => messages.forEach((message) => finish(process, message, Exit.void)),
      onFailure: (error) =>
        messages.forEach((message, index) => {
          const result = error._tag === "BatchSendError" ? error.results[index]! : Result.fail(error)
          finish(process, message, Result.isSuccess(result) ? Exit.void : Exit.fail(result.failure))
        }),
    })
  }
  const message = mode === "delayed" ? make({ delayLevel: 1 }) : make()
  if (mode === "oneway") return noted(process, message, producer.sendOneway(message), false)
  const send =
    mode === "async" ? Effect.flatMap(producer.sendAsync(message), (pending) => pending.await) : producer.send(message)
  const whole = noted(process, message, send)
  return mode === "impatient" ? Effect.timeout(whole, dice.between(1, 1000)) : whole
}

/** Sends in bursts while the workload lasts. The calls outlive this effect, so that the producer has to end them. */
export const sendBursts = Effect.fnUntraced(function* (process: Process, producer: ProducerService, traffic: Traffic) {
  const { workload } = process
  while (workload.isSending) {
    const key = workload.dice.pick([undefined, undefined, "a", "b", "c", "d"])
    for (let left = workload.isPaused ? 0 : workload.dice.between(1, 3); left > 0; left--) {
      const effect: Effect.Effect<unknown, unknown> = call(process, producer, key, traffic)
      yield* Effect.forkDetach(Effect.ignore(effect), { startImmediately: true })
    }
    yield* Effect.sleep(workload.dice.between(1, traffic.longestPause))
  }
})
