import * as Stream from "effect/Stream"

/** A line that is not blank, or why it cannot be read. */
export type Line = { readonly number: number } & ({ readonly text: string } | { readonly fault: string })

interface State {
  readonly number: number
  /** The unfinished line, a character per byte. */
  readonly rest: string
  readonly afterCr: boolean
}

// Drops a byte order mark, too.
const utf8 = new TextDecoder("utf-8", { fatal: true })

/**
 * Splits bytes into lines. They are decoded one by one, so that a fault has a line number, and a line is given up as
 * soon as it passes `maxBytes`.
 */
export const splitLines = <E, R>(
  bytes: Stream.Stream<Uint8Array, E, R>,
  maxBytes: number,
): Stream.Stream<Line, E, R> => {
  const toLines = (raw: string, number: number): Array<Line> => {
    if (raw.length > maxBytes) return [{ number, fault: `it is longer than ${maxBytes} bytes` }]
    try {
      const text = utf8.decode(Buffer.from(raw, "latin1"))
      return text.trim() === "" ? [] : [{ number, text }]
    } catch {
      return [{ number, fault: "it is not UTF-8 text. Save the input as UTF-8, or send binary data with --file" }]
    }
  }
  return Stream.mapAccum(
    bytes,
    (): State => ({ number: 1, rest: "", afterCr: false }),
    ({ afterCr, number, rest }, chunk) => {
      const raw = Buffer.from(chunk).toString("latin1", afterCr && chunk[0] === 0x0a ? 1 : 0)
      const parts = raw.split(/\r\n?|\n/)
      parts[0] = rest + parts[0]
      const unfinished = (parts.at(-1)?.length ?? 0) > maxBytes ? "" : (parts.pop() ?? "")
      const next = { number: number + parts.length, rest: unfinished, afterCr: raw.endsWith("\r") }
      return [next, parts.flatMap((part, index) => toLines(part, number + index))]
    },
    { onHalt: ({ number, rest }) => toLines(rest, number) },
  )
}
