/**
 * RocketMQ's bodies are almost JSON. Keys may be bare integers (`{0:"a"}`) or whole objects (`{{"queueId":0}:5}`),
 * integers may pass 2^53, and RocketMQ 4 writes a repeated object as `{"$ref":"$.path"}`.
 */
import * as Predicate from "effect/Predicate"
import { Malformed } from "./Malformed.ts"

const maxDepth = 64
// Several times what the largest real body holds. A frame of empty objects would take seconds and half a gigabyte.
const maxValues = 2_000_000
const space = /\s*/y
const scalar = /-?\d{1,40}(\.\d{1,40})?([eE][+-]?\d{1,4})?|true|false|null/y

/** An object with object keys becomes a Map, and an integer past 2^53 a bigint. */
export const parse = (text: string): unknown => {
  let at = 0
  let values = 0
  const links: Array<(root: unknown) => void> = []

  const fail = (): never => {
    throw new Malformed(`a body is not JSON at character ${at}`)
  }
  const peek = (): string | undefined => {
    space.lastIndex = at
    space.test(text)
    at = space.lastIndex
    return text[at]
  }
  const take = (char: string): boolean => peek() === char && ++at > 0
  const each = (close: string, item: () => void): void => {
    if (take(close)) return
    do item()
    while (take(","))
    if (!take(close)) fail()
  }
  const link = (value: unknown, set: (target: unknown) => void): void => {
    if (!Predicate.hasProperty(value, "$ref") || typeof value.$ref !== "string") return
    const path = value.$ref
    links.push((root) => set(follow(root, path) ?? value))
  }

  const string = (): unknown => {
    const start = at++
    while (text[at] !== '"') at += at >= text.length ? fail() : text[at] === "\\" ? 2 : 1
    return JSON.parse(text.slice(start, ++at))
  }

  const array = (depth: number): unknown => {
    const items: Array<unknown> = []
    each("]", () => {
      const index = items.push(value(depth)) - 1
      link(items[index], (target) => (items[index] = target))
    })
    return items
  }

  const object = (depth: number): unknown => {
    const entries: Array<[unknown, unknown]> = []
    each("}", () => entries.push([value(depth), take(":") ? value(depth) : fail()]))
    if (entries.some(([key]) => typeof key === "object")) return new Map(entries)
    const record = Object.fromEntries(entries.map(([key, item]) => [String(key), item]))
    for (const [key, item] of entries) link(item, (target) => (record[String(key)] = target))
    return record
  }

  const value = (depth: number): unknown => {
    if (depth > maxDepth) throw new Malformed(`a body is nested more than ${maxDepth} deep`)
    if (++values > maxValues) throw new Malformed(`a body has more than ${maxValues} values`)
    if (peek() === '"') return string()
    if (take("[")) return array(depth + 1)
    if (take("{")) return object(depth + 1)
    scalar.lastIndex = at
    const token = scalar.exec(text)?.[0] ?? fail()
    at += token.length
    return /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? BigInt(token) : JSON.parse(token)
  }

  const root = value(0)
  if (peek() !== undefined) fail()
  for (const resolve of links) resolve(root)
  if (links.length > 0) checkExpansion(root, Math.min(text.length, maxValues))
  return root
}

/** References can form a cycle, or multiply a small body into a huge one for whoever walks it next. */
const checkExpansion = (root: unknown, limit: number): void => {
  let values = 0
  const walk = (value: unknown, depth: number): void => {
    if (depth > maxDepth || ++values > limit) throw new Malformed("a body's references form a cycle or expand too far")
    if (typeof value !== "object" || value === null) return
    for (const item of value instanceof Map ? [...value].flat() : Object.values(value)) walk(item, depth + 1)
  }
  walk(root, 0)
}

const follow = (root: unknown, path: string): unknown => {
  if (!path.startsWith("$") || path.length > 1000) return undefined
  let target = root
  for (const step of path.slice(1).match(/(?:\\.|[^.[\]\\])+/g) ?? []) {
    const key = step.replace(/\\(.)/g, "$1")
    if (typeof target !== "object" || target === null || !Object.hasOwn(target, key)) return undefined
    target = Reflect.get(target, key)
  }
  return target
}

/** The reverse of `parse`. RocketMQ 5 refuses an object key that is quoted, so those of a Map are written bare. */
export const stringify = (value: unknown): string => {
  if (typeof value === "bigint") return String(value)
  if (typeof value !== "object" || value === null) return JSON.stringify(value)
  if (Array.isArray(value)) return `[${value.map(stringify).join(",")}]`
  const entries: Array<[unknown, unknown]> = value instanceof Map ? [...value] : Object.entries(value)
  const present = entries.filter(([, item]) => item !== undefined)
  return `{${present.map(([key, item]) => `${stringify(key)}:${stringify(item)}`).join(",")}}`
}
