import * as DateTime from "effect/DateTime"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Redacted from "effect/Redacted"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import * as SchemaGetter from "effect/SchemaGetter"
import { InvalidConfigError } from "./errors.ts"
import { toOptionError } from "./optionError.ts"

/** The Schema of one option. Its `expected` annotation ends the sentence "it must be". */
export type Of<A> = Schema.Codec<A, unknown>

/** A Schema for each of the options in `O`. `satisfies` keeps a Schema and its public type in step. */
export type FieldsOf<O> = Record<keyof O, Schema.Top>

/** Refuses an option. */
export const invalid = (field: string, reason: string): Effect.Effect<never, InvalidConfigError> =>
  Effect.fail(new InvalidConfigError({ field, reason }))

/** Checks options. A name that the Schema does not have is refused. `prefix` is their own name, if they have one. */
export const parse = <A>(schema: Of<A>, input: unknown, prefix?: string): Result.Result<A, InvalidConfigError> =>
  Result.mapError(Schema.decodeResult(schema)(input ?? {}, { onExcessProperty: "error" }), ({ issue }) =>
    toOptionError(issue, input, prefix),
  )

/** `parse` as an Effect. */
export const check = <A>(schema: Of<A>, input: unknown, prefix?: string): Effect.Effect<A, InvalidConfigError> =>
  Effect.suspend(() => Effect.fromResult(parse(schema, input, prefix)))

/** A value that passes a test. An error quotes a wrong string only with `isPublic`, since it may be a secret. */
export const value = <A>(expected: string, is: (input: unknown) => boolean, isPublic: boolean = false): Of<A> =>
  Schema.declare((input): input is A => is(input), { expected, isPublic })

export const map = <A, B>(schema: Of<A>, change: (value: A) => B): Of<B> =>
  schema.pipe(
    Schema.decodeTo(
      value<B>("", () => true),
      { decode: SchemaGetter.transform(change), encode: SchemaGetter.forbidden(() => "options are only read") },
    ),
  )

export const either = <const Members extends ReadonlyArray<Of<unknown>>>(
  expected: string,
  ...members: Members
): Of<Members[number]["Type"]> => Schema.Union(members).annotate({ expected })

const absent = map(Schema.Null, () => undefined)

/** An option that may be left out, or be `undefined` or `null`. */
export const optional = <A>(schema: Of<A>): Schema.optional<Of<A | undefined>> =>
  Schema.optional(Schema.Union([schema, absent]))

/** `optional` with a default. */
export const orElse = <A>(schema: Of<A>, fallback: NoInfer<A>): Of<A> =>
  optional(schema).pipe(
    Schema.decodeTo(
      value<A>("", () => true),
      {
        decode: SchemaGetter.transformOptional((given) => Option.some(Option.getOrUndefined(given) ?? fallback)),
        encode: SchemaGetter.forbidden(() => "options are only read"),
      },
    ),
  )

export const boolean: Of<boolean> = value("true or false", Predicate.isBoolean, true)

export const text: Of<string> = value("a string", (input) => typeof input === "string" && input.isWellFormed())

export const secret: Of<Redacted.Redacted> = value(
  "a Redacted string that is not empty",
  (input) => Redacted.isRedacted(input) && typeof Redacted.value(input) === "string" && Redacted.value(input) !== "",
)

export const callback = <F>(expected: string = "a function"): Of<F> => value(expected, Predicate.isFunction)

export const choice = <const Words extends ReadonlyArray<string>>(...words: Words): Of<Words[number]> =>
  value(`one of ${words.join(", ")}`, (input) => words.some((word) => word === input), true)

export const integer = (min: number = 1, max: number = Number.MAX_SAFE_INTEGER): Of<number> =>
  value(
    `a whole number ${max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`}`,
    (input) => typeof input === "number" && Number.isInteger(input) && input >= min && input <= max,
    true,
  )

/** A whole number, or Infinity for no limit. */
export const limit = (min: number = 1): Of<number> =>
  either(
    `a whole number of at least ${min}, or Infinity`,
    integer(min),
    value<number>("", (input) => input === Infinity),
  )

/** False for a Map, an array or another class, whose entries would be ignored. */
export const isPlainObject = (input: unknown): boolean => Object.prototype.toString.call(input) === "[object Object]"

export const record = <A>(values: Of<A>): Of<Readonly<Record<string, A>>> =>
  value<Readonly<Record<string, unknown>>>("a plain object", isPlainObject).pipe(
    Schema.decodeTo(Schema.Record(Schema.String, values)),
  )

const millisOf = (input: unknown): number =>
  Option.match(Duration.fromInput(input as Duration.Input), { onNone: () => NaN, onSome: Duration.toMillis })

const millis = (expected: string, is: (millis: number) => boolean): Of<number> =>
  map(
    value(expected, (input) => is(millisOf(input)), true),
    // A hundred years stands for `Duration.infinity`, so that sums with it and the fields that carry it stay valid.
    (input) => Math.min(millisOf(input), 100 * 365 * 86_400_000),
  )

/** In milliseconds. It may be `Duration.infinity`. */
export const timeout: Of<number> = millis(`a positive duration, such as "3 seconds"`, (length) => length > 0)

/** In milliseconds. */
export const interval: Of<number> = millis(
  `a positive, finite duration, such as "3 seconds"`,
  (length) => length > 0 && length < Infinity,
)

/** In milliseconds. It may be 0. */
export const delay: Of<number> = millis(`a duration, such as "3 seconds"`, (length) => length >= 0)

const epochMillisOf = (input: unknown): number =>
  input instanceof Date ? input.getTime() : DateTime.isDateTime(input) ? DateTime.toEpochMillis(input) : NaN

/** In epoch milliseconds. Never below 0, which brokers would read as "the end". */
export const time: Of<number> = map(
  value("a DateTime or a valid Date", (input) => !Number.isNaN(epochMillisOf(input)), true),
  (input) => Math.max(epochMillisOf(input), 0),
)

/** A place in a queue: a word, or epoch milliseconds. */
export const place: Of<"earliest" | "latest" | number> = either(
  `"earliest", "latest", a DateTime or a valid Date`,
  choice("earliest", "latest"),
  time,
)
