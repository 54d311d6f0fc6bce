import type * as SchemaAST from "effect/SchemaAST"

/**
 * Has Effect compile a Schema's parsers, and then calls `onReady` to take the new ones. Effect marks this unstable, so
 * it is loaded apart, and a version without it is only slower.
 */
export const compile = (asts: ReadonlyArray<SchemaAST.AST>, onReady: () => void): void =>
  void import("effect/schema/SchemaJITCompiler")
    .then(({ enable }) => {
      for (const ast of asts) enable(ast)
      onReady()
    })
    .catch(() => {})
