/** The attributes of topics and groups, which only RocketMQ 5 keeps. */
import * as Effect from "effect/Effect"
import * as Features from "../cluster/features.ts"
import { InvalidConfigError, UnsupportedFeatureError } from "../model/errors.ts"
import { ListGroups } from "../protocol/requests/adminGroups.ts"
import { makeCall } from "../remoting/call.ts"
import type { AdminError } from "./errors.ts"
import { beforehand, changeTimeout, type Server } from "./servers.ts"

/** Values by name, such as `{ "message.type": "FIFO" }`. */
export type Attributes = Readonly<Record<string, string>>

/** Refuses a name or value that the wire cannot carry. */
export const check = (attributes: Attributes): Effect.Effect<void, InvalidConfigError> => {
  const bad = Object.entries(attributes).find(([name, value]) => !/^[\w.-]+$/.test(name) || !/^[^,=]+$/.test(value))
  if (bad === undefined) return Effect.void
  const reason = `${JSON.stringify(bad[0])} needs a plain name, and a value with no comma or equals sign`
  return Effect.fail(new InvalidConfigError({ field: "attributes", reason }))
}

/** Fails before anything is changed if a server would ignore the attributes. */
export type RequireSupport = (
  kind: "topic" | "group",
  attributes: Attributes,
  servers: ReadonlyArray<Server>,
) => Effect.Effect<void, AdminError<void>>

/** Makes a `RequireSupport`. */
export const makeRequireSupport = Effect.gen(function* () {
  const features = yield* Features.make
  const call = yield* makeCall

  // Groups got attributes later than topics. A broker that keeps them lists them for every group, its own too.
  const keepsThem = Effect.fnUntraced(function* (address: string, kind: "topic" | "group") {
    if (!(yield* features.has(address, "topicAttributes"))) return false
    if (kind === "topic") return true
    const groups = Object.values((yield* call(address, ListGroups, {}, changeTimeout)).body.subscriptionGroupTable)
    return groups.length === 0 || groups.some(({ attributes }) => attributes !== undefined)
  })

  const requireSupport: RequireSupport = Effect.fnUntraced(function* (kind, attributes, servers) {
    if (Object.keys(attributes).length === 0) return
    const replies = yield* beforehand("check for support of attributes", servers, (address) =>
      Effect.map(keepsThem(address, kind), (has) => ({ address, has })),
    )
    const old = replies.find(({ has }) => !has)
    if (old === undefined) return
    const advice = `Leave them out, or upgrade it to RocketMQ ${kind === "topic" ? "5" : "5.5"}.`
    return yield* new UnsupportedFeatureError({ feature: `${kind} attributes`, address: old.address, advice })
  })
  return requireSupport
})
