import { clusterName } from "./Cluster.ts"
import { proxyJars } from "./Jars.ts"
import type { JvmOptions } from "./Jvm.ts"
import { prepareServer, type Server } from "./Server.ts"
import { nameServerOf, type Target } from "./Target.ts"

export interface ProxyOptions extends JvmOptions {
  /** Overrides fields of the proxy's JSON file. */
  readonly config?: Readonly<Record<string, unknown>>
}

/** A 5.5.1 proxy. Its `address` is the remoting port. */
export interface Proxy extends Server {
  readonly grpcAddress: string
}

/** Starts a proxy in front of a 5.x cluster. It creates no topics for its clients. */
export const startProxy = async (target: Target, options: ProxyOptions = {}): Promise<Proxy> => {
  const namesrvAddr = nameServerOf(target)
  const server = await prepareServer(
    {
      name: "proxy",
      version: "5.5.1",
      classPath: await proxyJars(),
      main: ["org.apache.rocketmq.proxy.ProxyStartup", "-pm", "cluster", "-pc"],
      ready: /startup successfully/,
      config: (port) =>
        JSON.stringify({
          rocketMQClusterName: clusterName,
          namesrvAddr,
          localServeAddr: "127.0.0.1",
          remotingAccessAddr: "127.0.0.1",
          remotingListenPort: port,
          grpcServerPort: port + 1,
          ...options.config,
        }),
    },
    options,
  )
  await server.restart().catch(async (error: unknown) => {
    await server.stop()
    throw error
  })
  return Object.assign(server, { grpcAddress: `127.0.0.1:${server.port + 1}` })
}
