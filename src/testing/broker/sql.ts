/**
 * or        = and (OR and)*
 * and       = not (AND not)*
 * not       = [NOT] "(" or ")" | predicate
 * predicate = TRUE | FALSE | name (compare literal | IS [NOT] NULL | [NOT] test)
 * test      = BETWEEN number AND number | IN "(" string ("," string)* ")" | (CONTAINS | STARTSWITH | ENDSWITH) string
 */
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { Refusal } from "../server/handler.ts"

type Properties = Readonly<Record<string, string>>
/** Undefined is SQL's unknown, which a missing property gives. */
type Condition = (properties: Properties) => boolean | undefined
type Test = (value: string) => boolean

const maxLength = 32 * 1024
const maxDepth = 64
const token = /'(?:[^']|'')*'|-?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|[a-z_$][\w$]*|<>|<=|>=|\S/gi
const numeral = /^-?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?$/i
const keyword = /^(?:AND|OR|NOT|IS|NULL|IN|BETWEEN)$/i

const comparisons: ReadonlyMap<string, (a: number, b: number) => boolean> = new Map([
  ["<", (a: number, b: number) => a < b],
  ["<=", (a: number, b: number) => a <= b],
  [">", (a: number, b: number) => a > b],
  [">=", (a: number, b: number) => a >= b],
])
const textTests = { CONTAINS: "includes", STARTSWITH: "startsWith", ENDSWITH: "endsWith" } as const

class NotANumber extends Error {}

const integer = /^[+-]?\d+$/

/** The sign of `value - literal`. A real broker reads the value as the literal's type, so `2.5 > 1` does not hold. */
const order = (value: string, literal: string): number => {
  if ((integer.test(literal) ? integer : numeral).test(value)) return Math.sign(Number(value) - Number(literal))
  throw new NotANumber()
}

const negate =
  (condition: Condition): Condition =>
  (properties) => {
    const result = condition(properties)
    return result === undefined ? undefined : !result
  }

/** OR when `decisive` is true, AND when it is false. */
const join =
  (conditions: ReadonlyArray<Condition>, decisive: boolean): Condition =>
  (properties) => {
    let result: boolean | undefined = !decisive
    for (const condition of conditions) {
      const value = condition(properties)
      if (value === decisive) return decisive
      if (value === undefined) result = undefined
    }
    return result
  }

/** Compiles the common subset of RocketMQ's SQL92 filters, and refuses the rest with code 23. */
export const compileSql = (expression: string, is5: boolean): ((properties: Properties) => boolean) => {
  const refuse = (reason: string): never => {
    throw new Refusal(ResponseCode.SubscriptionParseFailed, `the fake cluster cannot run this SQL92 filter: ${reason}`)
  }
  if (expression.length > maxLength) refuse(`it is over ${maxLength} characters long`)
  const tokens = expression.match(token) ?? []
  let at = 0

  const expected = (what: string): never => refuse(`it expected ${what} and found ${tokens[at] ?? "the end"}`)
  const take = (word: string): boolean => tokens[at]?.toUpperCase() === word && ++at > 0
  const need = (word: string): boolean => take(word) || expected(word)
  const match = (pattern: RegExp, what: string): string =>
    pattern.test(tokens[at] ?? "") ? (tokens[at++] ?? "") : expected(what)
  const number = (): string => match(numeral, "a number")
  const string = (): string =>
    match(/^'.*'$/s, "a quoted string")
      .slice(1, -1)
      .replaceAll("''", "'")
  const separated = <A>(separator: string, item: () => A): Array<A> => {
    const items = [item()]
    while (take(separator)) items.push(item())
    return items
  }

  const equality = (): Test => {
    if (take("TRUE")) return (value) => value.toLowerCase() === "true"
    if (take("FALSE")) return (value) => value.toLowerCase() !== "true"
    const isText = tokens[at]?.startsWith("'")
    const literal = isText ? string() : number()
    return (value) => (isText ? value === literal : order(value, literal) === 0)
  }

  const wordTest = (): Test => {
    if (take("BETWEEN")) {
      const [low, , high] = [number(), need("AND"), number()]
      if (Number(high) < Number(low)) refuse("BETWEEN has its bounds the wrong way round")
      return (value) => order(value, low) >= 0 && order(value, high) <= 0
    }
    if (take("IN")) {
      const [, values] = [need("("), new Set(separated(",", string)), need(")")]
      return (value) => values.has(value)
    }
    const [, method] = Object.entries(textTests).find(([word]) => is5 && take(word)) ?? expected("a comparison")
    const part = string()
    return (value) => value[method](part)
  }

  const predicate = (): Condition => {
    if (take("TRUE")) return () => true
    if (take("FALSE")) return () => false
    const name = keyword.test(tokens[at] ?? "") ? expected("a property") : match(/^[a-z_$]/i, "a property")
    const on =
      (test: Test): Condition =>
      (properties) =>
        Object.hasOwn(properties, name) ? test(properties[name] ?? "") : undefined
    if (take("IS")) {
      const [present] = [take("NOT"), need("NULL")]
      return (properties) => Object.hasOwn(properties, name) === present
    }
    if (take("=")) return on(equality())
    if (take("<>")) return negate(on(equality()))
    const compare = comparisons.get(tokens[at] ?? "")
    if (compare === undefined) return take("NOT") ? negate(on(wordTest())) : on(wordTest())
    at++
    const bound = number()
    return on((value) => compare(order(value, bound), 0))
  }

  const not = (depth: number): Condition => {
    if (depth > maxDepth) refuse(`it is nested more than ${maxDepth} deep`)
    // On a real broker `NOT a = 1` means `(NOT a) = 1`, which nothing passes.
    if (take("NOT")) return tokens[at] === "(" ? negate(not(depth)) : expected("a bracket after NOT")
    if (!take("(")) return predicate()
    const inner = or(depth + 1)
    need(")")
    return inner
  }
  const and = (depth: number): Condition =>
    join(
      separated("AND", () => not(depth)),
      false,
    )
  const or = (depth: number): Condition =>
    join(
      separated("OR", () => and(depth)),
      true,
    )

  const condition = or(0)
  if (at < tokens.length) expected("the end")
  return (properties) => {
    try {
      return condition(properties) === true
    } catch {
      // A real broker skips a message whose property is not the kind of number that it is compared with.
      return false
    }
  }
}
