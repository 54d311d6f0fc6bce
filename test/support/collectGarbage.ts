import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"

/** A full collection, in a process that was started without `--expose-gc`. */
export const collectGarbage = (): void => {
  setFlagsFromString("--expose-gc")
  runInNewContext("gc")()
}
