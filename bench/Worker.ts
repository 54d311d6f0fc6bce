/** Builds and runs the client programs, and measures each from outside, through Linux's /proc. */
import { type ChildProcessWithoutNullStreams, execFileSync, spawn } from "node:child_process"
import { existsSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { createInterface } from "node:readline"
import { cacheDirectory, compileJava, projectRoot } from "../test/real/support/Jars.ts"
import { makeHome, startJvm } from "../test/real/support/Jvm.ts"
import type { Job, Report } from "./clients/protocol.ts"

export const clientLabels = {
  ours: "effect-rocketmq",
  unmerged: "effect-rocketmq, merging off",
  schema: "effect-rocketmq, publish with a Schema",
  traced: "effect-rocketmq, tracing on",
  batched: "effect-rocketmq, batch handler",
  stream: "effect-rocketmq, Consumer.stream",
  reader: "effect-rocketmq, Reader.stream",
  pop: "effect-rocketmq, POP",
  ordered: "effect-rocketmq, ordered by queue",
  bare: "A bare loop that only counts replies",
  java: "Java",
  binary: "Java, binary header",
  autobatch: "Java, binary header and auto-batching",
  go: "Go",
  grpc: "Node gRPC",
}
export type ClientName = keyof typeof clientLabels

export interface Addresses {
  readonly nameServer: string
  readonly grpc: string
}

export interface Worker {
  readonly run: (job: Job) => Promise<Report>
  /** User and system time so far. */
  readonly cpuMillis: () => number
  readonly peakMegabytes: () => number
  readonly stop: () => void
}

const built = join(projectRoot, ".bench")
const grpcFolder = join(cacheDirectory, "bench-grpc")
const javaClasses = (): Promise<string> => compileJava("5.5.1", new URL("clients/java", import.meta.url))
const jobLimitMillis = 120_000

/** Needs the network the first time. */
export const buildClients = async (names: ReadonlySet<ClientName>): Promise<void> => {
  const run = (file: string, args: Array<string>, cwd = projectRoot): unknown =>
    execFileSync(file, args, { cwd, stdio: "inherit" })
  run("npm", ["run", "-s", "build"])
  run("npx", ["tsc", "-p", "bench/clients/tsconfig.emit.json"])
  await javaClasses()
  if (names.has("go")) run("go", ["build", "-o", join(built, "go-client"), "."], join(projectRoot, "bench/clients/go"))
  if (names.has("grpc") && !existsSync(join(grpcFolder, "node_modules"))) {
    run("npm", ["install", "--prefix", grpcFolder, "rocketmq-client-nodejs@1.0.8"])
  }
}

const launch = (
  name: ClientName,
  { grpc, nameServer }: Addresses,
  classPath: string,
): ChildProcessWithoutNullStreams => {
  // The other clients write logs under the user's home.
  const home = makeHome("5.5.1", "OFF")
  const options = { env: { ...process.env, HOME: home.path } }
  if (name === "go") return spawn(join(built, "go-client"), [nameServer], options)
  if (name === "bare") return spawn(process.execPath, [join(built, "bare.js")])
  if (name === "grpc") return spawn(process.execPath, [join(built, "grpc.js"), grpc, grpcFolder], options)
  if (name !== "java" && name !== "binary" && name !== "autobatch") {
    return spawn(process.execPath, [join(built, "ours.js"), nameServer, name])
  }
  const jvmFlags = name === "java" ? [] : ["-Drocketmq.serialize.type=ROCKETMQ"]
  return startJvm(home, classPath, ["Bench", nameServer, name], { jvmTuning: [], jvmFlags }).child
}

/** Gives the function that starts a client's process. */
export const launcher = async (addresses: Addresses): Promise<(name: ClientName) => Worker> => {
  const classPath = await javaClasses()
  return (name) => {
    const child = launch(name, addresses, classPath)
    const stop = (): void => {
      child.kill("SIGKILL")
      process.off("exit", stop)
    }
    process.on("exit", stop)
    child.stderr.pipe(process.stderr, { end: false })
    const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]()
    const proc = (file: string): string => readFileSync(`/proc/${child.pid}/${file}`, "utf8")
    return {
      stop,
      run: async (job) => {
        const limit = setTimeout(stop, jobLimitMillis)
        child.stdin.write(`${JSON.stringify(job)}\n`)
        for (let line = await lines.next(); !line.done; line = await lines.next()) {
          if (!line.value.startsWith("{")) continue
          clearTimeout(limit)
          return JSON.parse(line.value) as Report
        }
        throw new Error(`${clientLabels[name]} ended, or took too long, during ${JSON.stringify(job).slice(0, 200)}`)
      },
      cpuMillis: () => {
        const [user, system] = proc("stat")
          .replace(/^.*\) /, "")
          .split(" ")
          .slice(11, 13)
        return (Number(user) + Number(system)) * 10
      },
      peakMegabytes: () => Number(/VmHWM:\s*(\d+)/.exec(proc("status"))?.[1]) / 1024,
    }
  }
}
