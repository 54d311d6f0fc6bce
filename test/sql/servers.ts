/** Throwaway database servers on loopback. */
import { MysqlClient } from "@effect/sql-mysql2"
import { PgClient } from "@effect/sql-pg"
import { type Config, Effect, Layer, Redacted, Schedule } from "effect"
import { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import { type ChildProcess, spawn } from "node:child_process"
import { once } from "node:events"
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { reservePort } from "../real/support/Ports.ts"

export type Kind = "postgres" | "mariadb" | "sqlite"

export interface Database {
  readonly url: string
  /** Ends the server with no clean shutdown. */
  readonly crash: () => Promise<void>
  readonly start: () => Promise<void>
  /** Ends it and deletes its store. */
  readonly stop: () => Promise<void>
}

/** A pool of its own for that database. */
export const clientFor = (url: string, maxConnections = 10): Layer.Layer<SqlClient, SqlError | Config.ConfigError> => {
  if (url.startsWith("postgres:")) return PgClient.layer({ url: Redacted.make(url), maxConnections })
  if (url.startsWith("mysql:")) return MysqlClient.layer({ url: Redacted.make(url), maxConnections })
  // SQLite waits for a lock on the calling thread, where the test also runs the lock's holder.
  return Layer.unwrap(
    Effect.promise(async () =>
      (await import("@effect/sql-sqlite-node")).SqliteClient.layer({ filename: url, busyTimeout: 50 }),
    ),
  )
}

// Debian keeps these programs off the PATH.
const debian = "/usr/lib/postgresql"
const folders = (existsSync(debian) ? readdirSync(debian) : []).map((version) => join(debian, version, "bin"))
const env = { PATH: [process.env.PATH, ...folders, "/usr/sbin"].join(":"), LC_ALL: "C" }

const nobody = 65_534

/** Runs programs in that folder, never as root, which PostgreSQL refuses. */
const runnerIn = (cwd: string) => {
  let prefix: ReadonlyArray<string> = []
  let user = {}
  if (process.getuid?.() === 0) {
    try {
      chownSync(cwd, nobody, nobody)
      user = { uid: nobody, gid: nobody }
    } catch {
      // The namespace of the real-cluster scripts has one user only.
      prefix = ["unshare", "-U", `--map-user=${nobody}`, `--map-group=${nobody}`]
    }
  }
  return (command: string): { readonly child: ChildProcess; readonly ended: Promise<string> } => {
    const [file = "", ...args] = [...prefix, ...command.split(" ")]
    const child = spawn(file, args, { cwd, env, ...user, stdio: ["ignore", "ignore", "pipe"] })
    let log = ""
    child.stderr.on("data", (chunk) => (log = (log + chunk).slice(-2000)))
    const ended = once(child, "close").then(
      () => `${command} ended:\n${log}`,
      (error: Error) => `${error.message}: install PostgreSQL and MariaDB, as .ci/run does.`,
    )
    return { child, ended }
  }
}

const recipes = {
  postgres: (data: string, port: number) => ({
    url: `postgres://test@127.0.0.1:${port}/postgres`,
    install: `initdb -D ${data} -U test -A trust -E UTF8 --no-sync`,
    serve: `postgres -D ${data} -h 127.0.0.1 -p ${port} -c unix_socket_directories=`,
    // Its own way to crash, which also ends its child processes.
    signal: "SIGQUIT" as const,
  }),
  mariadb: (data: string, port: number) => ({
    url: `mysql://root@127.0.0.1:${port}/test`,
    install: `mariadb-install-db --no-defaults --datadir=${data} --auth-root-authentication-method=normal`,
    serve: `mariadbd --no-defaults --datadir=${data} --bind-address=127.0.0.1 --port=${port} --socket=${data}/socket`,
    signal: "SIGKILL" as const,
  }),
}

export const startDatabase = async (kind: Kind): Promise<Database> => {
  const folder = mkdtempSync(join(tmpdir(), "rocketmq-sql-"))
  const remove = () => rmSync(folder, { recursive: true, force: true, maxRetries: 5 })
  if (kind === "sqlite") {
    const nothing = async () => {}
    return { url: join(folder, "test.db"), crash: nothing, start: nothing, stop: async () => remove() }
  }
  const { port, release } = await reservePort()
  const { install, serve, signal, url } = recipes[kind](join(folder, "data"), port)
  const run = runnerIn(folder)
  let server = run(install)
  const atExit = () => {
    server.child.kill(signal)
    remove()
  }
  process.once("exit", atExit)
  const said = await server.ended
  if (server.child.exitCode !== 0) throw new Error(said)

  const start = async () => {
    server = run(serve)
    const answers = Effect.flatMap(SqlClient, (sql) => sql`SELECT 1`).pipe(
      Effect.provide(clientFor(url)),
      Effect.retry(Schedule.spaced(100)),
    )
    await Effect.runPromise(
      Effect.raceFirst(
        answers,
        Effect.flatMap(
          Effect.promise(() => server.ended),
          Effect.die,
        ),
      ),
    )
  }
  const crash = async () => {
    server.child.kill(signal)
    await server.ended
  }
  await start()
  const stop = async () => {
    await crash()
    process.off("exit", atExit)
    release()
    remove()
  }
  return { url, crash, start, stop }
}
