/** The package's public declarations, read from the source's text. The formatter starts each at the left margin. */
import { posix } from "node:path"
import { filesIn, read } from "./files.ts"

export interface Declaration {
  readonly file: string
  readonly name: string
  readonly doc: string
  readonly text: string
}

const declaration =
  /^(\/\*\*(?:(?!\*\/)[^])*\*\/\n)?(export )?(?:declare )?(?:const|class|interface|type|function) (\w+).*(?:\n[ )}>\]].*|\n(?=\n ))*/gm

const resolve = (file: string, specifier: string) => posix.join(posix.dirname(file), specifier)
const namesIn = (list: string) =>
  list.split(",").flatMap((entry) => {
    const [name, alias = name] = entry
      .replace(/^\s*type /, "")
      .trim()
      .split(" as ")
    return name ? [[name, alias!] as const] : []
  })

/** `textOf` gives a module's source or its emitted declarations. */
export const modules = (textOf: (file: string) => string = read) => {
  const declared = (file: string) =>
    [...textOf(file).matchAll(declaration)].map(({ 0: all, 1: doc = "", 2: exported, 3: name = "" }) => ({
      file,
      name,
      doc,
      exported,
      text: all.slice(doc.length),
    }))

  /** The declarations that a name in a file stands for. `Space.Name` is followed too. */
  const find = (file: string, path: string): Array<Declaration> => {
    const [name, member] = path.split(".")
    const own = declared(file).filter((one) => one.name === name)
    if (own.length > 0) return own
    for (const [, space, list, from] of textOf(file).matchAll(
      /^\w+ (?:type )?(?:\* as (\w+)|\{([^}]*)\}) from "(\..*)"/gm,
    )) {
      if (space === name) return member === undefined ? [] : find(resolve(file, from!), member)
      const [original] = namesIn(list ?? "").find(([, alias]) => alias === name) ?? []
      if (original !== undefined) return find(resolve(file, from!), original)
    }
    return []
  }

  const exportsOf = (file: string): Array<Declaration> => [
    ...declared(file).filter(({ exported }) => exported),
    ...[...textOf(file).matchAll(/^export (?:type )?(?:\*(?: as \w+)?|\{([^}]*)\})(?: from "(\..*)")?/gm)].flatMap(
      ([, list, from]) =>
        list === undefined
          ? exportsOf(resolve(file, from!))
          : namesIn(list).flatMap(([name]) => find(from ? resolve(file, from) : file, name)),
    ),
  ]

  const entries = ["index", "testing/index", "sql/index"].map((entry) => `src/${entry}.ts`)
  return {
    find,
    all: filesIn("src", ".ts")
      .filter((file) => entries.includes(file))
      .flatMap(exportsOf),
  }
}
