// Controls, line separators, and the marks that make a terminal reorder text.
const unsafe = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu
const shortEscapes: Readonly<Record<string, string>> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" }

/** Text on one line that cannot control a terminal. The escapes are JSON's. */
export const printable = (text: string): string =>
  // Each message's id comes here, and ASCII is far quicker to test for.
  /[^ -~]/.test(text)
    ? text.replace(unsafe, (char) => shortEscapes[char] ?? `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`)
    : text

/** Someone else's text for a log or an error: in quotes, escaped and cut short. */
export const quote = (text: string, maxLength: number = 200): string =>
  printable(JSON.stringify(text.slice(0, maxLength)))
