import { appendFileSync } from "node:fs"
import { join } from "node:path"
import { type Jvm, type JvmOptions, makeHome, startJvm } from "./Jvm.ts"
import { reservePort } from "./Ports.ts"
import type { Version } from "./Target.ts"

/** One NameServer, broker or proxy process. */
export interface Server {
  readonly name: string
  /** `127.0.0.1:port`. */
  readonly address: string
  readonly port: number
  readonly pid: number | undefined
  /** Holds its config, its store and `output.log`. */
  readonly home: string
  /** SIGKILL. */
  readonly kill: () => Promise<void>
  /** SIGTERM: a broker flushes its store and leaves the NameServers. */
  readonly shutdown: () => Promise<void>
  /** SIGSTOP. */
  readonly freeze: () => void
  /** SIGCONT. */
  readonly thaw: () => void
  /** Starts it on the same store, after killing it if it runs. Resolves once it serves. */
  readonly restart: (options?: { readonly newPort?: boolean }) => Promise<void>
  /** Kills it and deletes its store. */
  readonly stop: () => Promise<void>
}

interface Definition {
  readonly name: string
  readonly version: Version
  readonly classPath: string
  /** The main class and its arguments, which the config file's name follows. */
  readonly main: ReadonlyArray<string>
  readonly config: (port: number) => string
  /** What it prints once it serves. */
  readonly ready: string
}

const startLimitSeconds = 180

const untilReady = (jvm: Jvm, { name, version, ready }: Definition): Promise<void> =>
  new Promise((resolve, reject) => {
    const fail = (why: string): void => {
      clearTimeout(timer)
      reject(new Error(`${name} (${version}) ${why}. It printed:\n${jvm.output()}`))
    }
    const timer = setTimeout(fail, startLimitSeconds * 1000, `did not start in ${startLimitSeconds} s`)
    let previous = ""
    const look = (text: string): void => {
      const found = (previous + text).includes(ready)
      previous = text
      if (!found) return
      clearTimeout(timer)
      jvm.child.stdout.off("data", look)
      resolve()
    }
    jvm.child.stdout.on("data", look)
    void jvm.ended.then((code) => fail(`ended with code ${code} before it was ready`))
  })

/** A server with its port and home, not yet running: `restart` starts it. */
export const prepareServer = async (definition: Definition, options: JvmOptions): Promise<Server> => {
  let reservation = await reservePort()
  const reservations = [reservation]
  const home = makeHome(definition.version, "WARN", options.files)
  let jvm: Jvm | undefined
  let stopped = false

  return {
    name: definition.name,
    home: home.path,
    get port() {
      return reservation.port
    },
    get address() {
      return `127.0.0.1:${reservation.port}`
    },
    get pid() {
      return jvm?.child.pid
    },
    kill: async () => jvm?.kill(),
    shutdown: async () => jvm?.kill("SIGTERM"),
    freeze: () => void jvm?.child.kill("SIGSTOP"),
    thaw: () => void jvm?.child.kill("SIGCONT"),
    restart: async ({ newPort = false } = {}) => {
      await jvm?.kill()
      if (newPort) reservations.push((reservation = await reservePort()))
      if (stopped) throw new Error(`${definition.name} was stopped, and its store is gone.`)
      home.write("conf/server.conf", definition.config(reservation.port))
      const main = [...definition.main, join(home.path, "conf/server.conf")]
      jvm = startJvm(home, definition.classPath, main, options)
      for (const stream of [jvm.child.stdout, jvm.child.stderr]) {
        stream.on("data", (text: string) => appendFileSync(join(home.path, "output.log"), text))
      }
      await untilReady(jvm, definition)
    },
    stop: async () => {
      stopped = true
      await jvm?.kill()
      for (const { release } of reservations.splice(0)) release()
      home.remove()
    },
  }
}
