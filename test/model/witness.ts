import { Cause, Layer, Logger, References, Tracer } from "effect"
import { inspect } from "node:util"

/** Everything that can be printed of a value. */
export const dump = (value: unknown): string => inspect(value, { depth: 12, showHidden: true, maxStringLength: null })

/** A logger and a tracer that keep all that they are given, at every level. */
export const makeWitness = () => {
  const logs: Array<string> = []
  /** As a terminal would get them. */
  const lines: Array<string> = []
  const spans: Array<Tracer.NativeSpan> = []
  const logger = Logger.make(({ cause, logLevel, message }) => {
    lines.push(
      [
        ...[message].flat().map((part) => (Cause.isCause(part) ? Cause.pretty(part) : String(part))),
        Cause.pretty(cause),
      ].join(" "),
    )
    logs.push(`${logLevel} ${dump(message)} ${Cause.pretty(cause)}`)
  })
  const tracer = Tracer.make({ span: (options) => spans[spans.push(new Tracer.NativeSpan(options)) - 1]! })
  const layer = Layer.mergeAll(
    Logger.layer([logger]),
    Layer.succeed(References.MinimumLogLevel, "All"),
    Layer.succeed(Tracer.Tracer, tracer),
  )
  const spanTexts = () => spans.map(({ attributes, events, name, status }) => dump([name, attributes, events, status]))
  return { layer, lines, logs, spanTexts }
}
