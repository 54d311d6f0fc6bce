import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import * as SchemaAST from "effect/SchemaAST"
import { isUtf8 } from "node:buffer"
import { describe, InvalidMessageError } from "./errors.ts"
import * as ExactJson from "./exactJson.ts"
import type { ReceivedMessage } from "./Message.ts"
import { quote } from "./text.ts"
import { compileSchema } from "./unstable.ts"

/** Turns the values of one topic into bodies, and back. */
export interface Bodies<in out A> {
  readonly encode: (value: A) => Result.Result<string | Uint8Array, InvalidMessageError>
  readonly decode: (message: ReceivedMessage) => Effect.Effect<A, InvalidMessageError>
}

/** A format of bodies, for a Schema whose encoded side is an `I`. Give it to `Topic.make`. */
export interface Codec<in I = unknown> {
  readonly bind: <A>(topic: string, schema: Schema.Codec<A, I>) => Bodies<A>
}

/** The two functions of `Codec.make`. Either may throw, which refuses that message. */
export interface Functions<in I> {
  readonly encode: (encoded: I) => Uint8Array
  /** Its result is checked by the Schema. `properties` are the sender's own. */
  readonly decode: (bytes: Uint8Array, properties: Readonly<Record<string, string>>) => unknown
}

const worthCompiling = 100

const refuse = (reason: string, cause?: unknown): InvalidMessageError =>
  new InvalidMessageError({ field: "body", reason, cause })

const mismatch = (topic: string, cause: Schema.SchemaError): InvalidMessageError =>
  refuse(`it does not match the Schema of ${topic}: ${describe(cause)}`, cause)

const rounded = (topic: string, cause: ExactJson.ChangedNumber): InvalidMessageError =>
  refuse(
    `the number at ${quote(cause.path.join(".") || "its top", 300)} would be rounded. In the Schema of ${topic}, read it with Schema.BigInt or Schema.BigDecimal`,
    cause,
  )

/** What differs between formats. `read` and `write` may throw. */
interface Format<I> {
  readonly write: (encoded: I) => string | Uint8Array
  readonly read: (message: ReceivedMessage) => unknown
  /** What to say of an error that `read` threw, or that the Schema gave for what it read. */
  readonly explain: (cause: unknown, read: unknown) => InvalidMessageError | undefined
}

const bind = <A, I>(topic: string, schema: Schema.Codec<A, I>, { explain, read, write }: Format<I>): Bodies<A> => {
  const parsersOf = () => ({ encode: Schema.encodeResult(schema), decode: Schema.decodeUnknownEffect(schema) })
  let parsers = parsersOf()
  let uses = 0
  const use = (): typeof parsers => {
    if (++uses === worthCompiling)
      compileSchema([schema.ast, SchemaAST.flip(schema.ast)], () => (parsers = parsersOf()))
    return parsers
  }
  const toError = (cause: unknown, input?: unknown): InvalidMessageError =>
    cause instanceof InvalidMessageError
      ? cause
      : (explain(cause, input) ??
        (Schema.isSchemaError(cause)
          ? mismatch(topic, cause)
          : refuse(`the codec of ${topic} threw: ${describe(cause)}`, cause)))
  return {
    encode: (value) =>
      Result.mapError(
        Result.flatMap(use().encode(value), (encoded) => Result.try(() => write(encoded))),
        toError,
      ),
    decode: (message) => {
      let input: unknown
      try {
        input = read(message)
      } catch (cause) {
        return Effect.fail(toError(cause))
      }
      return Effect.mapErrorEager(use().decode(input), (cause) => toError(cause, input))
    },
  }
}

const readText = (message: ReceivedMessage): string => {
  if (isUtf8(message.body)) return message.text
  throw refuse("it is not UTF-8 text. Have its sender write UTF-8, or read its bytes with Codec.make")
}

/**
 * The default: the Schema's JSON form. A number is exact or refused. `Schema.BigInt` and `Schema.BigDecimal` read one
 * of any length, with or without quotes, and write it in quotes.
 */
export const json: Codec = {
  bind: (topic, schema) => {
    const asJson = Schema.toCodecJson(schema)
    return bind(topic, asJson, {
      write: (encoded) => JSON.stringify(encoded),
      read: (message) => ExactJson.parse(asJson.ast, readText(message)),
      explain: (error, parsed) => {
        const cause = Schema.isSchemaError(error) ? ExactJson.explain(parsed, error) : error
        if (cause instanceof ExactJson.ChangedNumber) return rounded(topic, cause)
        if (!(cause instanceof SyntaxError)) return undefined
        // The parser's own words quote the body.
        return refuse(`it does not match the Schema of ${topic}: it is not JSON. For plain text, use Codec.text`)
      },
    })
  },
}

/** The body is the string itself, in UTF-8, as Spring sends a `String`. */
export const text: Codec<string> = {
  bind: (topic, schema) =>
    bind(topic, schema, {
      write: (encoded) => {
        if (typeof encoded === "string" && encoded.isWellFormed()) return encoded
        throw refuse("Codec.text needs a string, with no half of a surrogate pair")
      },
      read: readText,
      explain: () => undefined,
    }),
}

/**
 * A format of your own, such as Protobuf. It works on the Schema's encoded side.
 *
 * @example
 * ```ts
 * import { Schema } from "effect"
 * import { Codec, Topic } from "effect-rocketmq"
 *
 * export const Names = Topic.make("names", Schema.String, {
 *   codec: Codec.make({
 *     encode: (name) => Buffer.from(name, "utf16le"),
 *     decode: (bytes) => new TextDecoder("utf-16le", { fatal: true }).decode(bytes),
 *   }),
 * })
 * ```
 */
export const make = <I = unknown>(functions: Functions<I>): Codec<I> => ({
  bind: (topic, schema) =>
    bind(topic, schema, {
      write: (encoded) => functions.encode(encoded),
      read: ({ body, properties }) => functions.decode(body, properties),
      explain: () => undefined,
    }),
})
