/** How the members of a group compare when their subscriptions differ. */
import { printable, quote } from "../../model/text.ts"
import { covers, type Filter, isSame } from "../../protocol/Filter.ts"
import { retryPrefix } from "../../protocol/names.ts"

/** By wire topic. A member that reads the group's retry topic lists that too. */
export type Filters = ReadonlyMap<string, Filter>

/** What a member says of itself. */
export interface Profile {
  readonly filters: Filters
  /** Whether it follows `readersOf`, and passes on what it reads for others. */
  readonly isOurs: boolean
  /** Such a member is given a share of the retry topic, and never reads it. */
  readonly isLitePull: boolean
}

/** A member whose running info has this property is one of ours. */
export const sharesProperty = "PROP_READS_FOR_GROUP"

// Where no member wants everything, each kind has the queues for this long in turn.
const turnMillis = 60_000

/** One way in which another member's subscriptions differ from ours, in words. */
export const differenceOf = (own: Filters, other: Filters, unwrap: (topic: string) => string): string | undefined => {
  const topicsOf = (filters: Filters): Array<string> =>
    [...filters.keys()].filter((topic) => !topic.startsWith(retryPrefix))
  const extra = topicsOf(other).find((topic) => !own.has(topic))
  if (extra !== undefined) return `another member reads ${printable(unwrap(extra))}, and this one does not`
  if (topicsOf(other).length === 0) return undefined
  for (const topic of topicsOf(own)) {
    const [ours, theirs] = [own.get(topic), other.get(topic)]
    if (ours === undefined || theirs === undefined) return `this member reads ${unwrap(topic)}, and another does not`
    if (isSame(ours, theirs)) continue
    return `this member filters ${unwrap(topic)} by ${quote(ours.expression)}, and another by ${quote(theirs.expression)}`
  }
  return undefined
}

/**
 * The members that should share a topic's queues. Those that do not subscribe get none. A message that is read for
 * another member goes to the retry topic, or waits if the group is ordered, so those queues go to the members that want
 * the most. All must work this out alike, so it applies only while every reader is one of ours.
 */
export const readersOf = (
  topic: string,
  ids: ReadonlyArray<string>,
  profileOf: (id: string) => Profile | undefined,
  isOrdered: boolean,
  epochMillis: number,
): ReadonlyArray<string> => {
  const members = ids.map((id) => ({ id, profile: profileOf(id) }))
  const readers = members.flatMap(({ id, profile }) => (profile?.filters.has(topic) ? [{ id, ...profile }] : []))
  if (members.some(({ profile }) => profile === undefined) || readers.some(({ isOurs }) => !isOurs)) return ids
  const isRetryTopic = topic.startsWith(retryPrefix)
  if (!isRetryTopic && !isOrdered) return readers.map(({ id }) => id)

  const wantsAllOf = (wide: Filters, narrow: Filters): boolean =>
    [...narrow].every(([name, filter]) => {
      const other = wide.get(name)
      return (!isRetryTopic && name !== topic) || (other !== undefined && covers(other, filter))
    })
  // In the order of each kind's first id, which every member sees alike.
  let widest: Array<Filters> = []
  for (const { filters } of readers) {
    if (widest.some((kind) => wantsAllOf(kind, filters))) continue
    widest = [...widest.filter((kind) => !wantsAllOf(filters, kind)), filters]
  }
  const chosen = widest[Math.floor(epochMillis / turnMillis) % widest.length]
  return readers.flatMap(({ filters, id }) => (chosen && wantsAllOf(filters, chosen) ? [id] : []))
}
