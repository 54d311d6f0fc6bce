import { appendFileSync } from "node:fs"
import { join } from "node:path"
import { type Jvm, type JvmOptions, makeHome, startJvm } from "./Jvm.ts"
import { reservePort } from "./Ports.ts"
import type { Release } from "./Target.ts"

/** One NameServer, broker or proxy process. */
export interface Server {
  readonly name: string
  /** `127.0.0.1:port`. */
  readonly address: string
  readonly port: number
  readonly pid: number | undefined
  /** Holds its config, its store and `output.log`. */
  readonly home: string
  /** Resolves once it next prints a match, or as soon as it cannot: when it is down or frozen. */
  readonly untilPrinted: (pattern: RegExp) => Promise<void>
  /** SIGKILL. */
  readonly kill: () => Promise<void>
  /** SIGTERM: a broker flushes its store and leaves the NameServers. */
  readonly shutdown: () => Promise<void>
  /** SIGSTOP. */
  readonly freeze: () => void
  /** SIGCONT. */
  readonly thaw: () => void
  /** Starts it on the same store, after killing it if it runs. Resolves once it serves and has registered. */
  readonly restart: (options?: { readonly newPort?: boolean }) => Promise<void>
  /** Kills it and deletes its store. */
  readonly stop: () => Promise<void>
}

interface Definition {
  readonly name: string
  readonly version: Release
  readonly classPath: string
  /** The main class and its arguments, which the config file's name follows. */
  readonly main: ReadonlyArray<string>
  readonly config: (port: number) => string
  /** What it prints once it serves. */
  readonly ready: RegExp
  /** Called as it starts. Resolves once other servers know of it. */
  readonly known?: ((port: number) => Promise<unknown>) | undefined
}

const startLimitSeconds = 180

/** Resolves once the process next prints a match, or has ended. */
const printed = (jvm: Jvm, pattern: RegExp): Promise<void> =>
  new Promise((resolve) => {
    let previous = ""
    const look = (text: string): void => {
      const found = pattern.test(previous + text)
      previous = text
      if (!found) return
      jvm.child.stdout.off("data", look)
      resolve()
    }
    jvm.child.stdout.on("data", look)
    void jvm.ended.then(() => resolve())
  })

const untilReady = (jvm: Jvm, definition: Definition, port: number): Promise<void> =>
  new Promise((resolve, reject) => {
    const fail = (why: string): void => {
      clearTimeout(timer)
      reject(new Error(`${definition.name} (${definition.version}) ${why}. It printed:\n${jvm.output()}`))
    }
    const timer = setTimeout(fail, startLimitSeconds * 1000, `did not start in ${startLimitSeconds} s`)
    void jvm.ended.then((code) => fail(`ended with code ${code} before it was ready`))
    void Promise.all([printed(jvm, definition.ready), definition.known?.(port)]).then(() => {
      clearTimeout(timer)
      resolve()
    })
  })

/** A server with its port and home, not yet running: `restart` starts it. */
export const prepareServer = async (definition: Definition, options: JvmOptions): Promise<Server> => {
  let reservation = await reservePort()
  const reservations = [reservation]
  const home = makeHome(definition.version, "WARN", options.files)
  let jvm: Jvm | undefined
  let stopped = false
  let frozen = false
  const setFrozen = (value: boolean): void => {
    frozen = value
    jvm?.child.kill(value ? "SIGSTOP" : "SIGCONT")
  }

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
    untilPrinted: async (pattern) => (jvm === undefined || frozen ? undefined : printed(jvm, pattern)),
    kill: async () => jvm?.kill(),
    shutdown: async () => jvm?.kill("SIGTERM"),
    freeze: () => setFrozen(true),
    thaw: () => setFrozen(false),
    restart: async ({ newPort = false } = {}) => {
      await jvm?.kill()
      frozen = false
      if (newPort) reservations.push((reservation = await reservePort()))
      if (stopped) throw new Error(`${definition.name} was stopped, and its store is gone.`)
      home.write("conf/server.conf", definition.config(reservation.port))
      const main = [...definition.main, join(home.path, "conf/server.conf")]
      jvm = startJvm(home, definition.classPath, main, options)
      for (const stream of [jvm.child.stdout, jvm.child.stderr]) {
        stream.on("data", (text: string) => appendFileSync(join(home.path, "output.log"), text))
      }
      await untilReady(jvm, definition, reservation.port)
    },
    stop: async () => {
      stopped = true
      await jvm?.kill()
      for (const { release } of reservations.splice(0)) release()
      home.remove()
    },
  }
}
