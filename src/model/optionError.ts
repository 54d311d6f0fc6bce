import * as Predicate from "effect/Predicate"
import type * as SchemaAST from "effect/SchemaAST"
import type * as SchemaIssue from "effect/SchemaIssue"
import { InvalidConfigError } from "./errors.ts"
import { nearestName } from "./nearestName.ts"
import { printable, quote } from "./text.ts"

type Path = ReadonlyArray<PropertyKey>

interface Fault {
  readonly path: Path
  readonly kind: "unknown name" | "missing" | "wrong value"
  /** The Schema that was not met. For an unknown name, that of the object. */
  readonly ast: SchemaAST.AST | undefined
}

const findFault = (issue: SchemaIssue.Issue, path: Path): Fault => {
  switch (issue._tag) {
    case "Pointer":
      return findFault(issue.issue, [...path, ...issue.path])
    case "Encoding":
    case "Filter":
      return findFault(issue.issue, path)
    case "Composite":
      return findFault(issue.issues[0], path)
    case "AnyOf": {
      const faults = issue.issues.map((member) => findFault(member, path))
      const deeper = faults.find((fault) => fault.path.length > path.length)
      return (
        deeper ??
        (issue.ast.annotations?.expected ? undefined : faults[0]) ?? { path, kind: "wrong value", ast: issue.ast }
      )
    }
    case "UnexpectedKey":
      return { path, kind: "unknown name", ast: issue.ast }
    case "InvalidType":
      return { path, kind: "wrong value", ast: issue.ast }
    default:
      return { path, kind: "missing", ast: undefined }
  }
}

const expectedOf = (ast: SchemaAST.AST | undefined): string => {
  if (typeof ast?.annotations?.expected === "string") return ast.annotations.expected
  return ast?._tag === "Union" ? expectedOf(ast.types[0]) : ast?._tag === "Arrays" ? "an array" : "an object"
}

/** What a value is, with nothing in it that could be a secret. */
export const kindOf = (value: unknown): string => {
  if (value === null || value === undefined || typeof value === "number" || typeof value === "boolean") {
    return String(value)
  }
  if (typeof value !== "object") return `a ${typeof value}`
  return Array.isArray(value) ? "an array" : value instanceof Map ? "a Map" : "an object"
}

const reasonFor = ({ ast, kind, path }: Fault, given: unknown): string => {
  if (kind === "unknown name" && ast?._tag === "Objects") {
    const names = ast.propertySignatures.map(({ name }) => String(name))
    return `there is no such option; the nearest name is ${nearestName(String(path.at(-1)), names)}`
  }
  if (given === undefined) return "it is missing"
  const mustBe = `it must be ${expectedOf(ast)}`
  if (typeof given === "string" && !given.isWellFormed()) return `${mustBe}, and it has half of a surrogate pair`
  if (typeof given === "string") return ast?.annotations?.isPublic ? `${mustBe}, not ${quote(given, 40)}` : mustBe
  return Predicate.isObject(given) && !(given instanceof Map) ? mustBe : `${mustBe}, not ${kindOf(given)}`
}

/** The first thing that a Schema found wrong with some options, in words that never quote a secret. */
export const toOptionError = (issue: SchemaIssue.Issue, input: unknown, prefix?: string): InvalidConfigError => {
  const fault = findFault(issue, [])
  const given = fault.path.reduce((value, key) => (Predicate.hasProperty(value, key) ? value[key] : undefined), input)
  const names = fault.path.filter((key) => typeof key === "string").map((name) => printable(name.slice(0, 200)))
  const field = (prefix === undefined ? names : [prefix, ...names]).join(".") || "options"
  const reason = reasonFor(fault, given)
  const index = fault.path.findLast((key) => typeof key === "number")
  return new InvalidConfigError({ field, reason: index === undefined ? reason : `at index ${index}, ${reason}` })
}
