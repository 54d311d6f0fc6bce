/** The only calls of APIs that Effect marks unstable. A version that lacks one costs speed or signals, and nothing else. */
import type * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as ErrorReporter from "effect/ErrorReporter"
import * as Metric from "effect/Metric"
import type * as SchemaAST from "effect/SchemaAST"

/** Has Effect compile a Schema's parsers, and then calls `onReady` to take the new ones. */
export const compileSchema = (asts: ReadonlyArray<SchemaAST.AST>, onReady: () => void): void =>
  void import("effect/schema/SchemaJITCompiler")
    .then(({ enable }) => {
      for (const ast of asts) enable(ast)
      onReady()
    })
    .catch(() => {})

/** Adds a series whose value is read when someone looks. It returns the function that removes it. */
export const registerMetric = <State>(
  series: Metric.Metric<number, State>,
  context: Context.Context<never>,
  get: () => State,
): (() => void) => {
  try {
    const registration = Metric.registerUnsafe(series, context, { get, update: () => {}, modify: () => {} })
    return () => registration.remove()
  } catch {
    return () => {}
  }
}

/** Tells the installed ErrorReporters. */
export const reportError = (cause: Cause.Cause<unknown>): Effect.Effect<void> =>
  Effect.catchDefect(
    Effect.suspend(() => ErrorReporter.report(cause)),
    () => Effect.void,
  )
