/** Exactly what an operator's action, a lost log or a deploy may cost. */
import type { Event, Group, History } from "./History.ts"

/** These were destroyed on a broker. */
export const destroyedIn = ({ events }: Pick<History, "events">): ReadonlySet<number> =>
  new Set(events.flatMap((event) => (event.type === "cut" ? event.destroyed : [])))

/**
 * A new message that took an old offset can be skipped only where nobody can know: by a member that never read the old
 * queue and found the new one long enough already, or by POP, where the broker keeps the place.
 */
const outgrown = ({ events, retries = [], stored }: History, group: Group): Array<number> =>
  events.flatMap((cut, index) => {
    if (cut.type !== "cut") return []
    const isBlind = (event: Event, queue: string) =>
      event.type === "takeOver" && event.group === group.name && event.queue === queue && !event.isPastEnd
    return Object.entries(cut.reused).flatMap(([queue, [from, to]]) => {
      const isPopped = group.delivery === "pop" && !queue.includes(`%RETRY%${group.name}/`)
      if (!isPopped && !events.slice(index).some((event) => isBlind(event, queue))) return []
      const inRange = [...stored, ...retries].filter(
        (copy) => copy.queue === queue && copy.offset >= from && copy.offset < to,
      )
      return inRange.map(({ id }) => id)
    })
  })

/**
 * A group with tags is owed `refunded` only if that was sent after a member that wants it had started, and its broker
 * listed such a member whenever an old one asked.
 */
const unwanted = ({ events, stored }: History, { name, tags }: Group): Array<number> => {
  if (tags === undefined) return []
  const deploy = events.findIndex((event) => event.type === "deploy" && event.group === name)
  const calledAt = new Map(events.flatMap((event, index) => (event.type === "call" ? [[event.id, index]] : [])))
  const unseen = new Set(
    events.slice(deploy).flatMap((event) => (event.type === "unseen" && event.group === name ? [event.broker] : [])),
  )
  const isOwed = (id: number, queue: string) =>
    deploy !== -1 && (calledAt.get(id) ?? 0) > deploy && !unseen.has(queue.split("/")[0] ?? "")
  return stored.flatMap(({ id, queue, tag = "" }) => (tags.includes(tag) || isOwed(id, queue) ? [] : [id]))
}

/** The stored messages that a group may leave unhandled. */
export const excused = (history: History, group: Group): ReadonlySet<number> =>
  new Set([
    ...destroyedIn(history),
    ...(history.unserved ?? []),
    ...outgrown(history, group),
    ...unwanted(history, group),
  ])
