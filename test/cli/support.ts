import { type ChildProcessWithoutNullStreams, execFile, spawn } from "node:child_process"
import { once } from "node:events"
import { copyFileSync, mkdtempSync, rmSync, symlinkSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import { promisify } from "node:util"

const root = fileURLToPath(new URL("../..", import.meta.url))

export interface Ended {
  readonly code: number | null
  readonly out: string
  readonly err: string
}

export interface Running {
  readonly child: ChildProcessWithoutNullStreams
  /** Resolves with standard output once it matches. */
  readonly printed: (pattern: RegExp) => Promise<string>
  readonly ended: Promise<Ended>
}

export interface RunOptions {
  readonly input?: string | Uint8Array
  readonly env?: Readonly<Record<string, string>>
  /** Options for Node itself. */
  readonly node?: ReadonlyArray<string>
}

export type Cli = Awaited<ReturnType<typeof buildCli>>

/** Compiles the package into a folder of its own, laid out as npm installs it. */
export const buildCli = async () => {
  const folder = mkdtempSync(join(tmpdir(), "effect-rocketmq-cli-"))
  copyFileSync(join(root, "package.json"), join(folder, "package.json"))
  symlinkSync(join(root, "node_modules"), join(folder, "node_modules"), "junction")
  await promisify(execFile)(join(root, "node_modules/.bin/rolldown"), ["-c", "-d", join(folder, "dist")], { cwd: root })
  const main = join(folder, "dist/cli/main.js")
  const children = new Set<ChildProcessWithoutNullStreams>()

  /** The child gets none of this process's environment, so it knows no cluster but the test's. */
  const start = (args: ReadonlyArray<string>, { env = {}, node = [] }: RunOptions = {}): Running => {
    const child = spawn(process.execPath, [...node, main, ...args], { env })
    children.add(child)
    let [out, err] = ["", ""]
    child.stdin.on("error", () => {})
    child.stdout.setEncoding("utf8").on("data", (text: string) => (out += text))
    child.stderr.setEncoding("utf8").on("data", (text: string) => (err += text))
    const ended = once(child, "close").then(([code]): Ended => (children.delete(child), { code, out, err }))
    const printed = async (pattern: RegExp): Promise<string> => {
      while (!pattern.test(out)) {
        if (!children.has(child)) throw new Error(`It ended without printing ${pattern}:\n${out}${err}`)
        await Promise.race([once(child.stdout, "data"), ended])
      }
      return out
    }
    return { child, printed, ended }
  }

  const run = (args: ReadonlyArray<string>, options: RunOptions = {}): Promise<Ended> => {
    const { child, ended } = start(args, options)
    child.stdin.end(options.input)
    return ended
  }

  const remove = (): void => {
    for (const child of children) child.kill("SIGKILL")
    rmSync(folder, { recursive: true })
  }
  return { folder, main, start, run, remove }
}

export const objects = ({ out }: { readonly out: string }) =>
  out
    .split("\n")
    .filter((line) => line !== "")
    .map((line) => JSON.parse(line))
