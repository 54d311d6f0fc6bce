/** Makes a user's errors safe to log. Parsers quote what they could not read, which may be a body or a secret. */
import * as Cause from "effect/Cause"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { InvalidMessageError } from "../model/errors.ts"
import { ChangedNumber } from "../model/exactJson.ts"
import { printable } from "../model/text.ts"

const maxDepth = 8
const maxValues = 200
const maxLength = 2000
// Shorter text is too likely to be part of an ordinary word.
const minHiddenLength = 6
const leftOut = "(its text is left out, because it may quote the input)"
// What V8's JSON parser says, for an error that kept only its text.
const jsonParserText = /(?:Unexpected token |(?:\.\.\.)?").* is not valid JSON/s

const isParserError = (value: unknown): value is Error =>
  Schema.isSchemaError(value) || (value instanceof Error && value.name === "SyntaxError")

const textOf = (value: object, key: string): string | undefined =>
  Predicate.hasProperty(value, key) && typeof value[key] === "string" ? value[key] : undefined

/** The messages of the parser errors that are anywhere inside a value, because a wrapper often repeats them. */
const parserTexts = (root: unknown): Array<string> => {
  const found = new Set<unknown>([root])
  for (const value of found) {
    if (!Predicate.isObjectOrArray(value) || ArrayBuffer.isView(value) || isParserError(value)) continue
    const hidden = value instanceof Error ? [value.cause, value instanceof AggregateError && value.errors] : []
    for (const inner of [...hidden, ...Object.values(value)]) if (found.size < maxValues) found.add(inner)
  }
  return [...found].filter(isParserError).map(({ message }) => message)
}

const clean = (text: string, hidden: ReadonlyArray<string>): string => {
  const without = hidden.reduce((rest, part) => rest.replaceAll(part, "[left out]"), text)
  return printable(without.slice(0, maxLength).replace(jsonParserText, `JSON is not valid ${leftOut}`))
}

const messageOf = (error: object): string => {
  if (isParserError(error)) return leftOut
  // A Schema's paths hold the body's keys.
  if (error instanceof InvalidMessageError && Schema.isSchemaError(error.cause)) {
    return `Invalid message ${error.field}: it does not match the topic's Schema`
  }
  if (error instanceof InvalidMessageError && error.cause instanceof ChangedNumber) {
    return `Invalid message ${error.field}: a number would be rounded. Read it with Schema.BigInt or Schema.BigDecimal`
  }
  return textOf(error, "message") ?? `an object with the fields ${Object.keys(error).slice(0, 10).join(", ")}`
}

/** The stack's frames. A message of many lines comes before them, and must not be taken for frames. */
const framesOf = (error: object): Array<string> => {
  const stack = textOf(error, "stack") ?? ""
  const message = textOf(error, "message") ?? ""
  const start = Math.max(stack.indexOf(message), 0) + (stack.includes(message) ? message.length : 0)
  const lines = stack.slice(start).split("\n").slice(1)
  return lines.filter((line) => line.startsWith("    at ")).map(printable)
}

const copy = (value: unknown, hidden: ReadonlyArray<string>, depth: number): unknown => {
  if (typeof value === "string") return clean(value, hidden)
  if (!Predicate.isObjectOrArray(value)) return value
  if (Cause.isCause(value)) return depth < maxDepth ? copy(Cause.squash(value), hidden, depth + 1) : undefined
  const inner: unknown = value instanceof AggregateError ? value.errors[0] : "cause" in value ? value.cause : undefined
  const hasCause = inner !== undefined && depth < maxDepth && !isParserError(value)
  const isList = Array.isArray(value) || ArrayBuffer.isView(value)
  const message = isList ? "a list of values" : clean(messageOf(value), hidden)
  const error = new Error(message, hasCause ? { cause: copy(inner, hidden, depth + 1) } : undefined)
  error.name = printable(textOf(value, "_tag") ?? (value instanceof Error ? value.name : "Error"))
  error.stack = [`${error.name}: ${message}`, ...framesOf(value)].join("\n")
  return error
}

/**
 * A copy of an error with only its name, message, stack and causes, each message on one line. It leaves out the text
 * of parser errors, and each of `secrets`.
 */
export const redact = (error: unknown, secrets: ReadonlyArray<string> = []): unknown => {
  const hidden = [...parserTexts(error), ...secrets].filter(({ length }) => length >= minHiddenLength)
  return copy(error, hidden, 0)
}

/** `redact` for each reason of a Cause. */
export const redactCause = (cause: Cause.Cause<unknown>, secrets?: ReadonlyArray<string>): Cause.Cause<unknown> =>
  Cause.fromReasons(
    cause.reasons.map((reason) => {
      if (Cause.isInterruptReason(reason)) return reason
      const shown = Cause.isFailReason(reason)
        ? Cause.makeFailReason(redact(reason.error, secrets))
        : Cause.makeDieReason(redact(reason.defect, secrets))
      return shown.annotate(Cause.reasonAnnotations(reason))
    }),
  )

/** One line about the first reason of a Cause, redacted. */
export const summarize = (cause: Cause.Cause<unknown>, secrets?: ReadonlyArray<string>): string => {
  const parts: Array<string> = []
  let error = redact(Cause.squash(cause), secrets)
  for (; error instanceof Error; error = error.cause) parts.push(error.message || error.name)
  return [...parts, ...(error === undefined ? [] : [String(error as string)])].join(": ")
}
