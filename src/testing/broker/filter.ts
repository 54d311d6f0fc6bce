import { javaHash } from "../../protocol/hash.ts"
import { decodeProperties, Property } from "../../protocol/Properties.ts"
import type { SubscriptionData } from "../../protocol/requests/membership.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { parseTags } from "../../protocol/Tags.ts"
import { Refusal } from "../server/handler.ts"
import type { Broker } from "./broker.ts"
import { compileSql } from "./sql.ts"
import type { Entry } from "./store.ts"

export type Filter = (entry: Entry) => boolean

export const everything: Filter = () => true

// Like a real broker it compares hashes only, so a client that does not check the tag itself is caught out.
const byTagCodes = (codes: ReadonlyArray<number>): Filter => {
  const wanted = new Set(codes)
  return (entry) => wanted.has(javaHash(decodeProperties(entry.properties)[Property.Tag] ?? ""))
}

/** The filter for an expression of type `TAG` or `SQL92`. Refuses one that this broker cannot run. */
export const makeFilter = (broker: Broker, type: string | undefined, expression: string | undefined): Filter => {
  if (type === undefined || type === "TAG") {
    return !expression || expression === "*" ? everything : byTagCodes(parseTags(expression).map(javaHash))
  }
  if (!broker.world.allows("sqlFilters")) {
    throw new Refusal(ResponseCode.SystemError, `The broker does not support consumer to filter message by ${type}`)
  }
  if (type !== "SQL92") throw new Refusal(ResponseCode.SubscriptionParseFailed, `there is no filter of type ${type}`)
  const passes = compileSql(expression ?? "", broker.is5)
  return (entry) => passes(decodeProperties(entry.properties))
}

/** The filter of a heartbeat's subscription, whose tag hashes are the client's own. */
export const filterOf = (broker: Broker, { codeSet, expressionType, subString }: SubscriptionData): Filter =>
  expressionType === "TAG" && subString !== "*" ? byTagCodes(codeSet) : makeFilter(broker, expressionType, subString)
