import * as CliOutput from "effect/cli/CliOutput"
import { wrap } from "./text.ts"

const plain = CliOutput.defaultFormatter({ colors: false, globalFlags: "summary" })

// A description goes on under its own start. An example stays on one line, so that it can be copied.
const fit = (line: string): Array<string> =>
  line.trimStart().startsWith("effect-rocketmq ")
    ? [line]
    : wrap(line, " ".repeat(/^ +\S.*? {2,}|^ */.exec(line)?.[0].length ?? 0))

/** Effect's help, in 80 columns. */
export const helpFormatter: CliOutput.Formatter = {
  // oxlint-disable-next-line typescript/no-misused-spread -- It is a plain object.
  ...plain,
  formatHelpDoc: (doc) => {
    // Their descriptions list the choices too.
    const globalFlags = (doc.globalFlags ?? []).map((flag) =>
      flag.type.includes("|") ? { ...flag, type: "choice" } : flag,
    )
    return plain
      .formatHelpDoc({ ...doc, globalFlags })
      .split("\n")
      .flatMap(fit)
      .join("\n")
  },
}
