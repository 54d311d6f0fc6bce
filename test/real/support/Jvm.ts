import { type ChildProcessWithoutNullStreams, spawn, spawnSync } from "node:child_process"
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { constants, tmpdir } from "node:os"
import { dirname, join } from "node:path"
import type { Release } from "./Target.ts"

export interface JvmOptions {
  /** Added to the JVM's flags. The working directory is its home, so `conf/ca.pem` names one of `files`. */
  readonly jvmFlags?: ReadonlyArray<string> | undefined
  /** Replaces the small heap and the flags that trade top speed for a quick start. Benchmarks pass their own. */
  readonly jvmTuning?: ReadonlyArray<string> | undefined
  /** Written into the JVM's home, by relative path, such as `conf/plain_acl.yml`. */
  readonly files?: Readonly<Record<string, string | Uint8Array>> | undefined
}

/** The folder that a JVM treats as both RocketMQ's home and the user's: its config, store and logs. */
export interface Home {
  readonly path: string
  readonly write: (file: string, content: string | Uint8Array) => void
  readonly remove: () => void
}

export interface Jvm {
  readonly child: ChildProcessWithoutNullStreams
  /** Resolves, with the exit code, once the process has ended and its output is read. */
  readonly ended: Promise<number | null>
  /** The end of what it has printed. */
  readonly output: () => string
  readonly kill: (signal?: NodeJS.Signals) => Promise<void>
}

const running = new Set<ChildProcessWithoutNullStreams>()
const homes = new Set<Home>()

const cleanUp = (): void => {
  for (const child of running) child.kill("SIGKILL")
  for (const home of homes) home.remove()
}

const cleanUpAtExit = (): void => {
  if (process.listeners("exit").includes(cleanUp)) return
  process.on("exit", cleanUp)
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(signal, () => process.exit(128 + constants.signals[signal]))
  }
}

const logback = (version: Release, level: string): string => {
  const shade = version < "5.1" ? "" : "org.apache.rocketmq.logging."
  return `<configuration>
  <appender name="out" class="${shade}ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d{HH:mm:ss.SSS} %p %c %m%n</pattern></encoder>
  </appender>
  <logger name="RocketmqNamesrv" level="INFO"/>
  <logger name="RocketmqTransaction" level="OFF"/>
  <root level="${level}"><appender-ref ref="out"/></root>
</configuration>`
}

/** A temporary home, removed at the latest when this process exits. RocketMQ logs to standard output at `logLevel`. */
export const makeHome = (version: Release, logLevel: "WARN" | "OFF", files: JvmOptions["files"] = {}): Home => {
  cleanUpAtExit()
  const path = mkdtempSync(join(tmpdir(), `rocketmq-${version}-`))
  const home: Home = {
    path,
    write: (file, content) => {
      mkdirSync(dirname(join(path, file)), { recursive: true })
      writeFileSync(join(path, file), content)
    },
    remove: () => {
      rmSync(path, { recursive: true, force: true, maxRetries: 5 })
      homes.delete(home)
    },
  }
  homes.add(home)
  for (const name of ["logback", "logback_namesrv", "logback_broker", "logback_tools"]) {
    home.write(`conf/${name}.xml`, logback(version, logLevel))
  }
  for (const [file, content] of Object.entries(files)) home.write(file, content)
  return home
}

const quickStart = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]

const opens = ["java.nio", "sun.nio.ch", "jdk.internal.ref", "jdk.internal.misc"].map(
  (name) => `--add-opens=java.base/${name}=ALL-UNNAMED`,
)

/** On Linux the kernel ends the JVM with its parent, which covers a test worker that is itself killed outright. */
const dieWithParent = ["setpriv", "--pdeathsig", "KILL"] as const
const canDieWithParent = (): boolean => spawnSync(dieWithParent[0], [...dieWithParent.slice(1), "true"]).status === 0

/** Starts `java` in `home` with a main class and its arguments. */
export const startJvm = (home: Home, classPath: string, main: ReadonlyArray<string>, options: JvmOptions): Jvm => {
  const args = [
    ...opens,
    ...(options.jvmTuning ?? quickStart),
    "-XX:-UsePerfData",
    "-Dfile.encoding=UTF-8",
    `-Duser.home=${home.path}`,
    `-Djava.io.tmpdir=${home.path}`,
    `-Drocketmq.home.dir=${home.path}`,
    `-Drmq.logback.configurationFile=${join(home.path, "conf/logback.xml")}`,
    "-Drocketmq.client.logLevel=ERROR",
    ...(options.jvmFlags ?? []),
    "-cp",
    classPath,
    ...main,
  ]
  const child = canDieWithParent()
    ? spawn(dieWithParent[0], [...dieWithParent.slice(1), "java", ...args], { cwd: home.path })
    : spawn("java", args, { cwd: home.path })
  running.add(child)

  let output = ""
  const record = (text: string): void => {
    output = (output + text).slice(-16_384)
  }
  child.stdout.setEncoding("utf8").on("data", record)
  child.stderr.setEncoding("utf8").on("data", record)
  child.stdin.on("error", (error) => record(`${error.message}\n`))
  child.on("error", (error) => record(`${error.message}\n`))
  const ended = new Promise<number | null>((resolve) => child.once("close", resolve)).finally(() =>
    running.delete(child),
  )
  const kill = async (signal: NodeJS.Signals = "SIGKILL"): Promise<void> => {
    child.kill(signal)
    await ended
  }
  return { child, ended, output: () => output, kill }
}
