import * as Effect from "effect/Effect"
import * as Schedule from "effect/Schedule"
import type { MessageQueue, ProducerService } from "../../src/index.ts"
import type { Fact, Group } from "./History.ts"
import { begin, noted } from "./producer.ts"
import { makeRetryPauses } from "./RetryPauses.ts"
import type { Process } from "./Workload.ts"

/** Milliseconds until every producer had a send acknowledged in every queue (`sending`), and each group had them all. */
export type Recovery = Readonly<Record<string, number>>

const patienceMillis = 150_000

export const isLate = (recovery: Recovery): boolean => Object.values(recovery).some((millis) => millis > 5000)

/** Measures how long the clients take to work again in full. It has to hear every fact. */
export const makeProbes = (groups: ReadonlyArray<Group>, queues: ReadonlyArray<MessageQueue>, now: () => number) => {
  /** By probe, then by group. */
  const seenAt = new Map<number, Map<string, number>>()
  const acknowledgedAt = new Map<number, number>()
  const pauses = makeRetryPauses(groups, now)

  const hear = (fact: Fact) => {
    pauses.hear(fact)
    if (fact.type === "promise" && seenAt.has(fact.id)) acknowledgedAt.set(fact.id, now())
    if (fact.type !== "start") return
    for (const { id, queue } of fact.copies) {
      const times = seenAt.get(id)
      if (times === undefined || times.has(fact.group)) continue
      times.set(fact.group, now() - pauses.since(acknowledgedAt.get(id) ?? now(), fact.group, queue))
    }
  }

  const send = (process: Process, producer: ProducerService, queue: MessageQueue) =>
    Effect.suspend(() => {
      const message = begin(process, "probe", "probe", { queue })
      const times = new Map<string, number>()
      seenAt.set(message.id, times)
      return Effect.as(noted(process, message, producer.send(message)), times)
    }).pipe(Effect.retry(Schedule.spaced(100)))

  const measure = Effect.fnUntraced(function* (producers: ReadonlyArray<readonly [Process, ProducerService]>) {
    const start = now()
    seenAt.clear()
    acknowledgedAt.clear()
    pauses.forget()
    const sends = producers.flatMap(([process, producer]) => queues.map((queue) => send(process, producer, queue)))
    const sent = yield* Effect.timeoutOption(Effect.all(sends, { concurrency: "unbounded" }), patienceMillis)
    if (sent._tag === "None") return { sending: Infinity } as Recovery
    const sending = now() - start
    const isWaiting = () => sent.value.some((times) => times.size < groups.length)
    while (isWaiting() && now() - start < patienceMillis) yield* Effect.sleep(100)
    const slowest = (group: string) => Math.max(...sent.value.map((times) => times.get(group) ?? Infinity)) - start
    return { sending, ...Object.fromEntries(groups.map(({ name }) => [name, slowest(name)])) } as Recovery
  })

  return { hear, measure }
}
