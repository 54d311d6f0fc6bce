import * as Effect from "effect/Effect"
import { InvalidConfigError } from "../model/errors.ts"
import { Broker } from "./broker/broker.ts"
import { brokerAdmin, nameServerAdmin } from "./families/admin.ts"
import { lite } from "./families/lite.ts"
import { locks } from "./families/locks.ts"
import { membership } from "./families/membership.ts"
import { offsets } from "./families/offsets.ts"
import { pop } from "./families/pop.ts"
import { proxy as proxyRequests } from "./families/proxy.ts"
import { pull } from "./families/pull.ts"
import { recall } from "./families/recall.ts"
import { replies } from "./families/replies.ts"
import { routes } from "./families/routes.ts"
import { send } from "./families/send.ts"
import { sendBack } from "./families/sendBack.ts"
import { topics } from "./families/topics.ts"
import { transactions } from "./families/transactions.ts"
import { proxyName } from "./options.ts"
import { NameServer } from "./server/nameServer.ts"
import { Server } from "./server/server.ts"
import type { World } from "./server/world.ts"

const nameServerFamilies = [routes, nameServerAdmin]
const brokerFamilies = [
  topics,
  membership,
  send,
  recall,
  transactions,
  replies,
  pull,
  pop,
  lite,
  sendBack,
  offsets,
  locks,
  brokerAdmin,
]

/** The processes of one cluster. */
export interface Servers {
  readonly world: World
  readonly nameServers: ReadonlyArray<NameServer>
  readonly masters: ReadonlyArray<Broker>
  /** The masters and their slaves. */
  readonly brokers: ReadonlyArray<Broker>
  /** Those whose addresses clients are given: the NameServers, or the proxy. */
  readonly entrances: ReadonlyArray<Server>
  readonly all: ReadonlyArray<Server>
}

const letter = (index: number): string => (10 + index).toString(36)

/** Starts the NameServers and brokers, at RocketMQ's usual ports and those after them. */
export const startServers = (world: World): Servers => {
  const { settings } = world
  const nameServers = Array.from({ length: settings.nameServers }, (_, index) => {
    const nameServer = new NameServer(world, `nameserver-${letter(index)}`, `127.0.0.1:${9876 + index}`)
    for (const family of nameServerFamilies) nameServer.install(family(nameServer))
    return nameServer
  })
  const startBroker = (name: string, port: number, master?: Broker): Broker => {
    const broker = new Broker(world, name, `127.0.0.1:${port}`, nameServers, master)
    for (const family of brokerFamilies) broker.install(family(broker))
    broker.start()
    return broker
  }
  const masters = Array.from({ length: settings.brokers }, (_, index) =>
    startBroker(`broker-${letter(index)}`, 10_911 + index * 10),
  )
  const slaves = (settings.slaves ? masters : []).map((master, index) =>
    startBroker(`${master.name}-slave`, 11_911 + index * 10, master),
  )
  const brokers = [...masters, ...slaves]
  const proxies = settings.proxy ? [new Server(world, proxyName, "127.0.0.1:8080")] : []
  for (const proxy of proxies) proxy.install(proxyRequests(proxy, nameServers, masters))
  const entrances = settings.proxy ? proxies : nameServers
  return { world, nameServers, masters, brokers, entrances, all: [...nameServers, ...brokers, ...proxies] }
}

/** The server of that name. */
export const named = <S extends Server>(
  field: string,
  servers: ReadonlyArray<S>,
  name: string,
): Effect.Effect<S, InvalidConfigError> => {
  const server = servers.find((other) => other.name === name)
  if (server !== undefined) return Effect.succeed(server)
  const reason = `there is no ${JSON.stringify(name)}; choose from ${servers.map((other) => other.name).join(", ")}`
  return Effect.fail(new InvalidConfigError({ field, reason }))
}
