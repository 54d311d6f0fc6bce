/** Java's `trim`, which drops only spaces and control characters. */
export const javaTrim = (text: string): string => {
  let start = 0
  let end = text.length
  while (start < end && text.charCodeAt(start) <= 0x20) start++
  while (end > start && text.charCodeAt(end - 1) <= 0x20) end--
  return text.slice(start, end)
}

/** The tags of an expression such as `A || B`, as a broker reads it. None for `*`, which matches everything. */
export const parseTags = (expression: string): ReadonlyArray<string> =>
  expression === "*" ? [] : [...new Set(expression.split("||").map(javaTrim))].filter((tag) => tag !== "")
