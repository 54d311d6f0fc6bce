import { existsSync, readdirSync, readFileSync } from "node:fs"
import { join, sep } from "node:path"
import { fileURLToPath } from "node:url"

export const root = fileURLToPath(new URL("../..", import.meta.url))

/** The files under a folder of the project whose names end so, as paths from the project's root. */
export const filesIn = (folder: string, ending: string): Array<string> =>
  (existsSync(join(root, folder)) ? readdirSync(join(root, folder), { recursive: true, encoding: "utf8" }) : [])
    .filter((file) => file.endsWith(ending))
    .map((file) => `${folder}/${file.replaceAll(sep, "/")}`)

export const read = (file: string): string => readFileSync(join(root, file), "utf8")
