import { rocketmqJars } from "./Jars.ts"
import type { JvmOptions } from "./Jvm.ts"
import { prepareServer, type Server } from "./Server.ts"
import type { Release } from "./Target.ts"

type Settings = Readonly<Record<string, string | number | boolean>>

export interface ClusterOptions extends JvmOptions {
  readonly version: Release
  /** How many masters: `broker-a`, `broker-b` and so on. Default 2. */
  readonly brokers?: number
  /** Default 1. */
  readonly nameServers?: number
  /** Gives each master one slave. */
  readonly slaves?: boolean
  /**
   * Makes `brokers` the replicas of `broker-a`, which elect their master: three under DLedger, and two under a
   * controller. They may have no master yet when this resolves.
   */
  readonly replication?: "dledger" | "controller" | undefined
  /** Overrides lines of each broker's file. */
  readonly brokerConfig?: Settings | ((broker: { readonly name: string; readonly slave: boolean }) => Settings)
  /** Overrides lines of each NameServer's file. */
  readonly nameServerConfig?: Settings
}

/** A running cluster. It also serves as the target of `mqadmin`, `startProxy` and `startJavaPeer`. */
export interface Cluster {
  readonly version: Release
  /** Every NameServer's address, joined with `;`. */
  readonly nameServer: string
  readonly nameServers: ReadonlyArray<Server>
  /** The masters. */
  readonly brokers: ReadonlyArray<Server>
  readonly slaves: ReadonlyArray<Server>
  /** The master of that name. */
  readonly broker: (name: string) => Server
  /** Kills every process and deletes the stores. */
  readonly stop: () => Promise<void>
}

export const clusterName = "DefaultCluster"

const testDefaults: Settings = {
  mappedFileSizeCommitLog: 268_435_456,
  // Its name before 4.5.
  mapedFileSizeCommitLog: 268_435_456,
  diskMaxUsedSpaceRatio: 95,
  enablePropertyFilter: true,
  traceTopicEnable: true,
  recallMessageEnable: true,
  enableMixedMessageType: true,
  messageDelayLevel: Array.from({ length: 18 }, () => "1s").join(" "),
  transactionCheckInterval: 1000,
  transactionTimeOut: 1000,
  // On a loaded machine the usual 200 ms and 1 s turn sends into "broker busy" at random.
  waitTimeMillsInSendQueue: 5000,
  osPageCacheBusyTimeOutMills: 5000,
  // 5.x scans its whole timer wheel at each flush, which costs an idle broker a third of a core at the usual 1 s.
  timerFlushIntervalMs: 120_000,
  // After its first ended transaction, an idle 5.5.1 broker otherwise spins a whole core (TransactionalOpBatchService).
  transactionOpBatchInterval: 86_400_000,
  transactionOpMsgMaxSize: 1,
}

const properties = (settings: Settings): string =>
  Object.entries(settings)
    .map(([key, value]) => `${key}=${value}\n`)
    .join("")

/** Starts NameServers and brokers on free loopback ports, and resolves once every broker has registered. */
export const startCluster = async (options: ClusterOptions): Promise<Cluster> => {
  const { version, brokerConfig, replication } = options
  const common = { version, classPath: await rocketmqJars(version), ready: /boot success/ }
  const servers: Array<Server> = []
  const stop = async (): Promise<void> => {
    await Promise.all(servers.map((server) => server.stop()))
  }

  const prepare = async (
    name: string,
    main: string,
    settings: (port: number) => Settings,
    known?: (port: number) => Promise<unknown>,
  ): Promise<Server> => {
    const config = (port: number): string =>
      properties({ listenPort: port, bindAddress: "127.0.0.1", ...settings(port) })
    const server = await prepareServer({ ...common, name, main: [main, "-c"], config, known }, options)
    servers.push(server)
    return server
  }

  try {
    const nameServers = await Promise.all(
      Array.from({ length: options.nameServers ?? 1 }, (_, index) =>
        prepare(`nameserver-${index}`, "org.apache.rocketmq.namesrv.NamesrvStartup", (port) => ({
          ...(replication === "controller" && {
            enableControllerInNamesrv: true,
            controllerDLegerGroup: "controller",
            controllerDLegerSelfId: "n0",
            controllerDLegerPeers: `n0-127.0.0.1:${port + 1}`,
          }),
          ...options.nameServerConfig,
        })),
      ),
    )
    const addresses = (): string => nameServers.map((server) => server.address).join(";")
    // A 5.x broker can report success before it has a NameServer connection, and then registers 10 s later.
    const registered = (port: number): Promise<unknown> =>
      Promise.all(nameServers.map((server) => server.untilPrinted(new RegExp(`new broker registered.*:${port}\\b`))))
    const replicaSettings = (port: number): Settings => {
      if (replication === undefined) return {}
      if (replication === "controller") {
        const controllerAddr = `127.0.0.1:${(nameServers[0]?.port ?? 0) + 1}`
        return {
          enableControllerMode: true,
          controllerAddr,
          brokerId: -1,
          brokerRole: "SLAVE",
          allAckInSyncStateSet: true,
        }
      }
      const dLegerPeers = brokers.map((peer, index) => `n${index}-127.0.0.1:${peer.port - 1}`).join(";")
      const dLegerSelfId = `n${brokers.findIndex((peer) => peer.port === port)}`
      return { enableDLegerCommitLog: true, dLegerGroup: "broker-a", dLegerPeers, dLegerSelfId }
    }
    const prepareBroker = (name: string, slave: boolean): Promise<Server> =>
      prepare(
        name,
        "org.apache.rocketmq.broker.BrokerStartup",
        (port) => ({
          brokerClusterName: clusterName,
          brokerName: name,
          brokerId: slave ? 1 : 0,
          brokerRole: slave ? "SLAVE" : "ASYNC_MASTER",
          haListenPort: port + 1,
          namesrvAddr: addresses(),
          brokerIP1: "127.0.0.1",
          brokerIP2: "127.0.0.1",
          ...testDefaults,
          ...replicaSettings(port),
          ...(typeof brokerConfig === "function" ? brokerConfig({ name, slave }) : brokerConfig),
        }),
        replication === undefined ? registered : undefined,
      )
    const count = replication === undefined ? (options.brokers ?? 2) : { dledger: 3, controller: 2 }[replication]
    const names = Array.from({ length: count }, (_, index) => `broker-${(10 + (replication ? 0 : index)).toString(36)}`)
    const brokers: ReadonlyArray<Server> = await Promise.all(names.map((name) => prepareBroker(name, false)))
    const slaves = await Promise.all((options.slaves ? names : []).map((name) => prepareBroker(name, true)))

    // A broker that misses its NameServer at start tries again only after 10 s, and a slave learns its master there.
    for (const stage of [nameServers, brokers, slaves]) await Promise.all(stage.map((server) => server.restart()))

    return {
      version,
      get nameServer() {
        return addresses()
      },
      nameServers,
      brokers,
      slaves,
      broker: (name) => {
        const broker = brokers.find((server) => server.name === name)
        if (broker === undefined) throw new Error(`No broker ${name}: this cluster has ${names.join(", ")}.`)
        return broker
      },
      stop,
    }
  } catch (error) {
    await stop()
    throw error
  }
}
