import { readFileSync } from "node:fs"

/** A golden case. Its other fields depend on its kind, as README.md says. */
// oxlint-disable-next-line typescript/no-explicit-any
export type Vector = { readonly name: string; readonly versions: ReadonlyArray<string> } & Record<string, any>

/** The cases of one file: all, or those of some kinds. */
export const vectors = (file: string, ...kinds: ReadonlyArray<string>): Array<Vector> => {
  const all: Array<Vector> = JSON.parse(readFileSync(new URL(`${file}.json`, import.meta.url), "utf8"))
  const chosen = all.filter(({ kind }) => kinds.length === 0 || kinds.includes(kind))
  if (chosen.length === 0) throw new Error(`${file}.json has no case of the kind ${kinds.join(", ")}`)
  return chosen
}

export const fromHex = (hex: string | null): Buffer => Buffer.from(hex ?? "", "hex")

export const toHex = (bytes: Uint8Array): string => Buffer.from(bytes).toString("hex")
