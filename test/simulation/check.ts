/** The promises of docs/guarantees.md, judged from a history alone. */
import { destroyedIn, excused } from "./excuses.ts"
import type { Call, Copy, Event, Group, History, Start } from "./History.ts"

export interface Violation {
  readonly rule:
    | "lost"
    | "never handled"
    | "stored after all"
    | "stored out of order"
    | "key moved"
    | "early commit"
    | "handled out of order"
    | "handled at once"
    | "needless dead letter"
    | "call never ended"
    | "defect"
    | "no recovery"
    | "left behind"
  readonly text: string
}

type Timed<A> = A & { readonly at: number }

// For this long after a renewal a member trusts a lock, which a broker that has restarted no longer knows of.
const lockTrustMillis = 30_000
// A failure takes a moment to reach its caller, and a send made in that moment is not waiting behind it.
const tellingMillis = 100

const ofType = <T extends Event["type"]>(events: ReadonlyArray<Event>, type: T) =>
  events.filter((event): event is Event & { type: T } => event.type === type)

const promisesOf = ({ events }: History) => new Map(ofType(events, "promise").map(({ id, stored }) => [id, stored]))

/** What is acknowledged is stored, and what is stored is handled or dead-lettered, in every group. */
export function* delivery(history: History): Generator<Violation> {
  const { deadLetters, events, groups, members } = history
  const stored = new Set(history.stored.map(({ id }) => id))
  const destroyed = destroyedIn(history)
  for (const [id, promised] of promisesOf(history)) {
    if (promised && !stored.has(id) && !destroyed.has(id))
      yield { rule: "lost", text: `message ${id} was acknowledged, and is not stored` }
  }
  const succeeded = new Set(ofType(events, "end").flatMap(({ handled, run }) => (handled ? [run] : [])))
  const runs = ofType(events, "start").filter(({ run }) => succeeded.has(run))
  for (const owner of groups) {
    const { delivery: mode, name } = owner
    const mayMiss = excused(history, owner)
    for (const member of mode === "broadcast" ? (members[name] ?? []) : [undefined]) {
      const own = runs.filter(({ group, process }) => group === name && process === (member ?? process))
      const done = new Set([...own.flatMap(({ copies }) => copies.map(({ id }) => id)), ...(deadLetters[name] ?? [])])
      for (const id of stored) {
        if (!done.has(id) && !mayMiss.has(id))
          yield { rule: "never handled", text: `message ${id}, by ${member ?? name}` }
      }
    }
  }
}

/** What was refused or rolled back is nowhere. */
function* refusals(history: History): Generator<Violation> {
  const promises = promisesOf(history)
  const seen = [...history.stored, ...ofType(history.events, "start").flatMap(({ copies }) => copies)]
  for (const id of new Set(seen.map((copy) => copy.id))) {
    if (promises.get(id) === false) yield { rule: "stored after all", text: `message ${id} was refused or rolled back` }
  }
}

/** Every call returns, unless its process crashed. */
export function* calls({ events }: Pick<History, "events">): Generator<Violation> {
  const returned = new Set(ofType(events, "return").map(({ id }) => id))
  const crashed = new Set(ofType(events, "crash").map(({ process }) => process))
  for (const { id, mode, process } of ofType(events, "call")) {
    if (!returned.has(id) && !crashed.has(process)) yield { rule: "call never ended", text: `${mode} of message ${id}` }
  }
}

/** One producer's acknowledged sends of one key are first stored in call order, and none passes a refused one. */
function* sendOrder(history: History): Generator<Violation> {
  const promises = promisesOf(history)
  const returnedAt = new Map(ofType(history.events, "return").map(({ at, id }) => [id, at]))
  const firstCopies = new Map(history.stored.toReversed().map((copy) => [copy.id, copy]))
  const destroyed = destroyedIn(history)
  const latest = new Map<string, Copy>()
  const refused = new Map<string, Timed<Call>>()
  for (const call of ofType(history.events, "call")) {
    if (call.key === undefined || destroyed.has(call.id)) continue
    const sequence = `${call.process} ${call.key}`
    // A batch returns only when its last message has ended.
    if (promises.get(call.id) === false && call.mode !== "batch") refused.set(sequence, call)
    const copy = firstCopies.get(call.id)
    if (promises.get(call.id) !== true || copy === undefined) continue
    const isSteady = history.steadyProducers.includes(call.process)
    const gap = refused.get(sequence)
    if (isSteady && gap !== undefined && call.at + tellingMillis < (returnedAt.get(gap.id) ?? 0)) {
      yield { rule: "stored out of order", text: `message ${call.id} waited behind ${gap.id}, which failed` }
    }
    const before = latest.get(sequence) ?? copy
    latest.set(sequence, copy)
    if (before.queue === copy.queue && before.offset > copy.offset) {
      yield { rule: "stored out of order", text: `message ${copy.id} is before ${before.id} in ${copy.queue}` }
    } else if (before.queue !== copy.queue && isSteady) {
      yield { rule: "key moved", text: `message ${before.id} is in ${before.queue}, and ${copy.id} in ${copy.queue}` }
    }
  }
}

/** No commit passes unfinished work. In an ordered group no handler does, and a queue, or a key, has one handler at a time. */
function* progress({ events, retries = [], stored }: History, group: Group): Generator<Violation> {
  const running = new Map<number, Timed<Start>>()
  const byPlace = new Map<string, Set<string>>()
  // What the first members filter out is passed without a handler. `delivery` judges whether that was right.
  const filteredOut = stored.filter(({ tag = "" }) => group.tags?.includes(tag) === false)
  const passed = new Set(filteredOut.map(({ offset, queue }) => `${queue} ${offset}`))
  const finished = new Set(passed)
  /** The queues whose offsets no longer name one message each. */
  const renumbered = new Set<string>()
  const isJudged = (queue: string) =>
    !renumbered.has(queue) && !((group.tags ?? group.isRestless) && queue.includes("%RETRY%"))
  for (const event of events)
    if (event.type === "cut" && (group.tags || group.ordered === "key"))
      for (const queue in event.reused) renumbered.add(queue)
  const floors = new Map<string, number>()
  const brokerStarts = new Map<string, number>()
  const lateUnlocks: Array<{ readonly queue: string; readonly at: number }> = []
  // Broadcast members each read every queue for themselves.
  const laneOf = (queue: string, process: string) => (group.delivery === "broadcast" ? `${queue} ${process}` : queue)
  const keyOf = ({ id, orderKey }: Copy) => group.ordered === "key" && (group.keys ? id % group.keys : orderKey)
  const firstUnfinished = (lane: string) => {
    let floor = floors.get(lane) ?? 0
    while (finished.delete(`${lane} ${floor}`)) floor++
    floors.set(lane, floor)
    return floor
  }

  for (const event of events) {
    if ("group" in event && event.group !== group.name) continue
    if (event.type === "brokerStart") brokerStarts.set(event.broker, event.at)
    else if (event.type === "lateUnlock") lateUnlocks.push({ queue: event.queue, at: event.at + event.delay })
    else if (event.type === "cut") for (const queue in event.reused) renumbered.add(queue)
    else if (event.type === "crash") {
      for (const [run, { process }] of running) if (process === event.process) running.delete(run)
    } else if (event.type === "sentBack") {
      for (const position of byPlace.get(event.place) ?? []) finished.add(position)
    } else if (event.type === "end") {
      const start = running.get(event.run)
      running.delete(event.run)
      if (start === undefined || !event.handled) continue
      for (const { offset, queue } of start.copies) finished.add(`${laneOf(queue, start.process)} ${offset}`)
    } else if (event.type === "commit") {
      const floor = firstUnfinished(event.queue)
      if (event.offset > floor && isJudged(event.queue)) {
        const text = `${group.name} committed ${event.offset} in ${event.queue} at ${event.at} ms, with ${floor} unfinished`
        yield { rule: "early commit", text }
      }
    } else if (event.type === "start") {
      for (const { offset, place, queue } of event.copies) {
        byPlace.set(place, (byPlace.get(place) ?? new Set<string>()).add(`${queue} ${offset}`))
      }
      for (const queue of new Set(group.ordered ? event.copies.map((copy) => copy.queue) : [])) {
        const copies = event.copies.filter((copy) => copy.queue === queue)
        const first = copies[0] as Copy
        const lane = laneOf(queue, event.process)
        const where = `${event.process} began ${first.offset} in ${queue} at ${event.at} ms`
        const floor = firstUnfinished(lane)
        // A batch has a gap where a message was dead-lettered and the one before it could not be.
        const follows = ({ offset }: Copy, index: number) => {
          let expected = (copies[index - 1]?.offset ?? offset - 1) + 1
          while (expected < offset && [finished, passed].some((set) => set.has(`${lane} ${expected}`))) expected++
          return offset === expected
        }
        const isInSequence = (other: Copy) => other.queue === queue && keyOf(other) === keyOf(first)
        const isUnfinishedBefore = (other: Copy) =>
          other.offset >= floor &&
          other.offset < first.offset &&
          isInSequence(other) &&
          !finished.has(`${lane} ${other.offset}`)
        const isEarly =
          first.offset > floor && (group.ordered !== "key" || [...stored, ...retries].some(isUnfinishedBefore))
        if (isJudged(queue) && (isEarly || !copies.every(follows))) {
          yield { rule: "handled out of order", text: `${where}, with ${floor} unfinished` }
        }
        const unlockedAt = Math.max(
          brokerStarts.get(queue.split("/")[0] ?? "") ?? -Infinity,
          ...lateUnlocks.flatMap((unlock) => (unlock.queue === queue && unlock.at <= event.at ? [unlock.at] : [])),
        )
        for (const other of running.values()) {
          if (laneOf(queue, other.process) !== lane || !other.copies.some(isInSequence)) continue
          if (other.process !== event.process && event.at - unlockedAt <= lockTrustMillis) continue
          yield { rule: "handled at once", text: `${where}, while run ${other.run} of ${other.process} went on` }
        }
      }
      running.set(event.run, event)
    }
  }
}

/** Only a message that has failed alone is a dead letter, unless it never reached a handler. */
function* deadLettersAlone(history: History, { name, tags }: Group): Generator<Violation> {
  const starts = ofType(history.events, "start").filter(({ group }) => group === name)
  const ranAlone = new Set(starts.flatMap(({ copies }) => (copies.length === 1 ? [copies[0]?.id] : [])))
  // A subscription that nobody has, or a body that cannot be read again, fails with no handler.
  if (tags !== undefined || history.events.some(({ type }) => type === "cut")) return
  for (const id of history.deadLetters[name] ?? []) {
    if (!ranAlone.has(id)) yield { rule: "needless dead letter", text: `message ${id} never ran alone in ${name}` }
  }
}

export const check = (history: History): Array<Violation> => [
  ...ofType(history.events, "defect").map(({ text }): Violation => ({ rule: "defect", text })),
  ...history.groups.flatMap((group) => [...progress(history, group), ...deadLettersAlone(history, group)]),
  ...sendOrder(history),
  ...refusals(history),
  ...delivery(history),
  ...calls(history),
]

/** How much work a history holds, so that a run that did nothing cannot pass for a good one. */
export const tally = ({ deadLetters, events }: History) => ({
  faults: ofType(events, "fault").filter(({ text }) => !text.startsWith("healed")).length,
  acknowledged: ofType(events, "promise").filter(({ stored }) => stored).length,
  refused: ofType(events, "promise").filter(({ stored }) => !stored).length,
  deliveries: ofType(events, "start").reduce((sum, { copies }) => sum + copies.length, 0),
  deadLetters: Object.values(deadLetters).flat().length,
})
