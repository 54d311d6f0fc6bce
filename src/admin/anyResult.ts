import * as DateTime from "effect/DateTime"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Schema from "effect/Schema"
import * as SchemaGetter from "effect/SchemaGetter"

// Plain objects are wrapped too, so that no key of a user's can be taken for one of these.
const toJson = (value: unknown): Schema.Json => {
  if (value === undefined) return {}
  if (Array.isArray(value)) return value.map(toJson)
  if (value instanceof Uint8Array) return { bytes: Buffer.from(value).toString("base64") }
  if (DateTime.isDateTime(value)) return { time: DateTime.toEpochMillis(value) }
  return Predicate.isObject(value) ? { fields: Record.map(value, toJson) } : (value as Schema.Json)
}

const fromJson = (json: unknown): unknown => {
  if (Array.isArray(json)) return json.map(fromJson)
  if (!Predicate.isObject(json)) return json
  if (typeof json.bytes === "string") return Buffer.from(json.bytes, "base64")
  if (typeof json.time === "number") return DateTime.makeUnsafe(json.time)
  return Predicate.isObject(json.fields) ? Record.map(json.fields, fromJson) : undefined
}

/** The result of any Admin operation: plain data, with times and bytes. */
export const AnyResult: Schema.Codec<unknown, unknown> = Schema.Json.pipe(
  Schema.decodeTo(Schema.Unknown, { decode: SchemaGetter.transform(fromJson), encode: SchemaGetter.transform(toJson) }),
)
