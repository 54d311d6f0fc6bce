import { execFile, spawnSync } from "node:child_process"
import { createHash } from "node:crypto"
import { existsSync } from "node:fs"
import { mkdir, mkdtemp, readdir, readFile, rename, rm, writeFile } from "node:fs/promises"
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import { promisify } from "node:util"
import type { Release } from "./Target.ts"

export const projectRoot = fileURLToPath(new URL("../../..", import.meta.url))

export const cacheDirectory = join(projectRoot, ".cache")

/** Fails unless a JDK and Maven are on the PATH. */
export const requireJava = (): void => {
  const missing = ["java", "javac", "mvn"].filter((tool) => spawnSync("which", [tool]).status !== 0)
  if (missing.length > 0) {
    throw new Error(
      `Real clusters need a JDK (17) and Maven, but the PATH has no ${missing.join(", ")}. ` +
        "On Debian or Ubuntu: apt-get install openjdk-17-jdk-headless maven",
    )
  }
}

const run = async (command: string, args: ReadonlyArray<string>, cwd: string): Promise<void> => {
  await promisify(execFile)(command, args, { cwd }).catch((cause: Error & { stdout?: string }) => {
    throw new Error(`${cause.message}\n${cause.stdout ?? ""}`, { cause })
  })
}

/** A folder named after its inputs, built once. It appears whole, so that parallel runs can share the cache. */
const cached = async (name: string, inputs: string, build: (directory: string) => Promise<void>): Promise<string> => {
  const directory = join(cacheDirectory, `${name}-${createHash("sha256").update(inputs).digest("hex").slice(0, 8)}`)
  if (existsSync(directory)) return directory
  requireJava()
  await mkdir(cacheDirectory, { recursive: true })
  const draft = await mkdtemp(`${directory}.draft-`)
  try {
    await build(draft)
    await rename(draft, directory)
  } catch (error) {
    if (!existsSync(directory)) throw error
  } finally {
    await rm(draft, { recursive: true, force: true })
  }
  return directory
}

/** The class path of `group:artifact:version` coordinates and all they need. The first call needs the network. */
const resolve = async (name: string, coordinates: ReadonlyArray<string>, parent = ""): Promise<string> => {
  const dependencies = coordinates.map((coordinate) => {
    const [group, artifact, version] = coordinate.split(":")
    return `<dependency><groupId>${group}</groupId><artifactId>${artifact}</artifactId><version>${version}</version></dependency>`
  })
  const pom = `<project><modelVersion>4.0.0</modelVersion>${parent}<groupId>local</groupId><artifactId>jars</artifactId>
<version>0</version><packaging>pom</packaging><dependencies>${dependencies.join("\n")}</dependencies></project>`
  const directory = await cached(name, pom, async (draft) => {
    await writeFile(join(draft, "pom.xml"), pom)
    await run("mvn", ["-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=lib"], draft)
  })
  return join(directory, "lib", "*")
}

/** The class path of one release's NameServer, broker, Java client and mqadmin, with Gson for our own Java code. */
export const rocketmqJars = (version: Release): Promise<string> =>
  resolve(`rocketmq-${version}`, [
    ...["broker", "namesrv", "tools"].map((part) => `org.apache.rocketmq:rocketmq-${part}:${version}`),
    "com.google.code.gson:gson:2.10.1",
  ])

/** The class path of the 5.5.1 proxy. */
export const proxyJars = (): Promise<string> => resolve("proxy-5.5.1", ["org.apache.rocketmq:rocketmq-proxy:5.5.1"])

/** Compiles a folder of Java sources against one release, and gives the class path that runs them. */
export const compileJava = async (version: Release, sources: URL): Promise<string> =>
  compile(`classes-${version}`, await rocketmqJars(version), sources)

/** The class path of the Spring Boot program in `test/real/spring`. */
export const springClasses = async (): Promise<string> => {
  const jars = await resolve(
    "spring",
    [
      "org.springframework.boot:spring-boot-starter-json:3.3.5",
      "org.apache.rocketmq:rocketmq-spring-boot-starter:2.3.4",
    ],
    "<parent><groupId>org.springframework.boot</groupId><artifactId>spring-boot-starter-parent</artifactId><version>3.3.5</version></parent>",
  )
  return compile("classes-spring", jars, new URL("../spring", import.meta.url))
}

const compile = async (name: string, jars: string, sources: URL): Promise<string> => {
  const folder = fileURLToPath(sources)
  const files = (await readdir(folder)).filter((file) => file.endsWith(".java"))
  const texts = await Promise.all(files.map((file) => readFile(join(folder, file), "utf8")))
  const classes = await cached(name, texts.join(), (draft) =>
    run("javac", ["-nowarn", "-proc:none", "-encoding", "UTF-8", "-cp", jars, "-d", draft, ...files], folder),
  )
  return `${classes}:${jars}`
}
