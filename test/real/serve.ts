// `npm run cluster`: keeps a real cluster of each version running, so that test runs need not start their own.
import { startCluster } from "./support/Cluster.ts"
import { announceLasting, besideLasting, findLasting, type Lasting } from "./support/Lasting.ts"
import { mqadmin } from "./support/mqadmin.ts"
import { isIsolated, isolate, runAttached } from "./support/Network.ts"
import { prepare } from "./support/prepare.ts"
import { type Target, targetsVariable, versions } from "./support/Target.ts"

const lifetimeHours = 8

const usage = `npm run cluster                              serve until stopped, for ${lifetimeHours} hours at most
npm run cluster -- status
npm run cluster -- stop
npm run cluster -- exec VERSION COMMAND...   run a command with ROCKETMQ_NAMESRV_ADDR set to that cluster
npm run cluster -- mqadmin VERSION ARGS...
VERSION is ${versions.join(" or ")}.`

const fail = (message: string): never => {
  console.error(message)
  process.exit(1)
}

const running = (): Lasting => findLasting() ?? fail("No cluster is running. Start one with `npm run cluster`.")

const targetOf = (version: string | undefined): Target =>
  running().targets.find((target) => target.version === version) ?? fail(usage)

const printStatus = (): void => {
  const { pid, targets } = running()
  for (const { version, nameServer } of targets) console.log(`RocketMQ ${version}: NameServer at ${nameServer}`)
  console.log(`Served by process ${pid}.`)
}

const serve = async (): Promise<void> => {
  if (findLasting()) fail("The clusters are already running. See `npm run cluster -- status`.")
  await prepare()
  await isolate()
  const clusters = await Promise.all(versions.map((version) => startCluster({ version, jvmFlags: ["-Xmx1536m"] })))
  announceLasting(clusters.map(({ version, nameServer }) => ({ version, nameServer })))
  for (const { version, nameServers, brokers } of clusters) {
    for (const { name, address, home } of [...nameServers, ...brokers]) console.log(version, name, address, home)
  }
  printStatus()
  setTimeout(() => process.exit(0), lifetimeHours * 3_600_000)
}

const exec = async (version: string | undefined, command: ReadonlyArray<string>): Promise<never> => {
  const lasting = running()
  const env = {
    ROCKETMQ_NAMESRV_ADDR: targetOf(version).nameServer,
    [targetsVariable]: JSON.stringify(lasting.targets),
  }
  process.exit(await runAttached(besideLasting(lasting, command), env))
}

const [action, version, ...rest] = process.argv.slice(2)
if (action === undefined) await serve()
else if (action === "status") printStatus()
else if (action === "stop") process.kill(running().pid, "SIGTERM")
else if (action === "exec" && rest.length > 0) await exec(version, rest)
else if (action !== "mqadmin") fail(usage)
else if (isIsolated || !running().isolated) console.log(await mqadmin(targetOf(version), ...rest))
else await exec(version, [process.execPath, "--import", "tsx", ...process.argv.slice(1)])
