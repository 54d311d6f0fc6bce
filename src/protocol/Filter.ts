import { javaHash } from "./hash.ts"
import { Property } from "./Properties.ts"
import type { SubscriptionData } from "./requests/membership.ts"
import { propertyOf, type StoredMessage } from "./StoredMessage.ts"
import { parseTags } from "./Tags.ts"

/** A subscription's filter, as pulls and heartbeats carry it. */
export interface Filter {
  readonly type: "TAG" | "SQL92"
  readonly expression: string
  /** Empty for `*` and for SQL. */
  readonly tags: ReadonlySet<string>
}

export const everything: Filter = { type: "TAG", expression: "*", tags: new Set() }

/** A broker compares only the hashes of tags, so it lets through others that collide. */
export const accepts = (filter: Filter, message: StoredMessage): boolean =>
  filter.tags.size === 0 || filter.tags.has(propertyOf(message, Property.Tag) ?? "")

export const toSubscriptionData = (topic: string, filter: Filter, subVersion: number | bigint): SubscriptionData => ({
  topic,
  classFilterMode: false,
  expressionType: filter.type,
  subString: filter.expression,
  tagsSet: [...filter.tags],
  codeSet: [...filter.tags].map(javaHash),
  subVersion,
})

/** Whether another client's filter selects the same messages, however it is spelled. */
export const isSame = (filter: Filter, other: SubscriptionData): boolean => {
  if (filter.type !== other.expressionType) return false
  if (filter.type === "SQL92") return filter.expression.replace(/\s/g, "") === other.subString.replace(/\s/g, "")
  const tags = parseTags(other.subString)
  return tags.length === filter.tags.size && tags.every((tag) => filter.tags.has(tag))
}
