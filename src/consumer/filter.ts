import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import type { InvalidConfigError } from "../model/errors.ts"
import * as Opt from "../model/options.ts"
import { quote } from "../model/text.ts"
import { everything, type Filter, ofTags } from "../protocol/Filter.ts"
import { parseTags } from "../protocol/Tags.ts"

/** Which of a topic's messages to receive. Give at most one; the default is all. */
export interface FilterOptions {
  /** A list of tags, or an expression such as `"paid || shipped"`. */
  readonly tags?: string | ReadonlyArray<string> | undefined
  /** An SQL92 condition on properties. The broker needs `enablePropertyFilter=true`. */
  readonly sql?: string | undefined
}

export const fields = {
  tags: Opt.optional(Opt.either("a string, or an array of strings", Opt.text, Schema.Array(Opt.text))),
  sql: Opt.optional(Opt.text),
} satisfies Opt.FieldsOf<FilterOptions>

/** Conditions that a broker accepts and that then match nothing, so that the group would skip every message. */
const sqlFault = (sql: string): string | undefined => {
  if (sql.trim() === "") return "it is empty"
  const words = sql
    .replace(/'[^']*'/g, "''")
    .replace(/\s+/g, " ")
    .replace(/\bBETWEEN \S+ AND\b/gi, "=")
    .trim()
  if (/\bNOT (?!(?:IN|BETWEEN|NULL|CONTAINS|STARTSWITH|ENDSWITH|NOT|TRUE|FALSE)\b)[a-z_$]/i.test(words)) {
    return "NOT binds only to the name after it; write NOT (a = 'b')"
  }
  return /(?:^|\b(?:AND|OR) )[( ]*(?!(?:TRUE|FALSE)\b)[a-z_$][\w$]*[) ]*(?:$| (?:AND|OR)\b)/i.test(words)
    ? "a property's name alone is never true; compare it, as in paid = 'true'"
    : undefined
}

/** What a tag was probably meant as. A broker would compare it letter by letter, and skip every message. */
const mistakeIn = (tag: string): string | undefined => {
  if (/[=<>']|\s(?:AND|OR|IN|IS|NOT|LIKE|BETWEEN)[\s(]/i.test(tag)) return "SQL, which goes in the sql option"
  if (/[*?^]|\$$|\.#|%$/.test(tag)) return "a pattern, but tags match only exactly; name each one"
  return /[,;|，；]|&&/.test(tag) ? "several tags; put || between them" : undefined
}

export const make = ({ sql, tags }: FilterOptions): Effect.Effect<Filter, InvalidConfigError> => {
  if (sql !== undefined) {
    if (tags !== undefined) return Opt.invalid("sql", "give tags or sql, not both; a condition can test TAGS")
    const fault = sqlFault(sql)
    if (fault !== undefined) return Opt.invalid("sql", fault)
    return Effect.succeed({ type: "SQL92", expression: sql.trim(), tags: new Set() })
  }
  if (tags === undefined) return Effect.succeed(everything)
  if (typeof tags !== "string" && tags.some((tag) => /\|\||^\||\|$/.test(tag.trim()))) {
    return Opt.invalid("tags", "a tag in a list cannot contain || or begin or end with |")
  }
  const list = parseTags([tags].flat().join(" || "))
  if (tags === "*" || (list.length === 1 && list[0] === "*")) return Effect.succeed(everything)
  if (list.length === 0) return Opt.invalid("tags", "it names no tag; leave it out to receive every message")
  if (list.includes("*")) return Opt.invalid("tags", "* matches everything only when it stands alone")
  const odd = list.find((tag) => mistakeIn(tag) !== undefined)
  if (odd === undefined) return Effect.succeed(ofTags(list))
  const doubt = `${quote(odd, 100)} looks like ${mistakeIn(odd)}`
  return typeof tags === "string"
    ? Opt.invalid("tags", `${doubt}. If it really is one tag, give it in an array`)
    : Effect.as(Effect.logWarning(`The tag ${doubt}. Only messages with exactly this tag are received.`), ofTags(list))
}
