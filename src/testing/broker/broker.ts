import { autoCreateKey, toolsGroup } from "../../protocol/names.ts"
import { encodeHost } from "../../protocol/OffsetId.ts"
import { Perm } from "../../protocol/requests/nameServer.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { clusterName } from "../options.ts"
import { Refusal } from "../server/handler.ts"
import type { NameServer, TopicConfig } from "../server/nameServer.ts"
import { Server } from "../server/server.ts"
import type { Cancel } from "../server/timers.ts"
import type { World } from "../server/world.ts"
import { defaultGroupConfig, Group, type GroupConfig } from "./group.ts"
import { Locks } from "./locks.ts"
import { Members } from "./members.ts"
import { type Draft, type Entry, Store } from "./store.ts"

const maxQueues = 1024

export const scheduleTopic = "SCHEDULE_TOPIC_XXXX"

const readWrite = Perm.Read | Perm.Write
const registrationMillis = 30_000
const maxNames = 10_000

const checkRoom = (table: ReadonlyMap<string, unknown>, name: string, kind: string): void => {
  if (table.size < maxNames || table.has(name)) return
  throw new Refusal(ResponseCode.SystemError, `a fake broker holds at most ${maxNames} ${kind}`)
}

export const topicConfig = (queues: number, perm: number = readWrite): TopicConfig => ({
  readQueueNums: queues,
  writeQueueNums: queues,
  perm,
  topicSysFlag: 0,
  topicFilterType: "SINGLE_TAG",
  order: false,
  attributes: {},
})

const systemTopics = ({ settings }: World, brokerName: string): Map<string, TopicConfig> =>
  new Map([
    ...(settings.autoCreateTopics ? [[autoCreateKey, topicConfig(8, readWrite | Perm.Inherit)] as const] : []),
    [clusterName, topicConfig(16, readWrite | Perm.Inherit)],
    [brokerName, topicConfig(1, readWrite | Perm.Inherit)],
    [`${clusterName}_REPLY_TOPIC`, topicConfig(1)],
    ["RMQ_SYS_TRACE_TOPIC", topicConfig(1)],
    [scheduleTopic, topicConfig(settings.delayLevels.length)],
  ])

/** A master or a slave. A slave shares its master's messages, topics and groups, as if it copied them at once. */
export class Broker extends Server {
  readonly brokerName: string
  readonly brokerId: number
  readonly is5: boolean
  /** The code for a bad argument, which differs by version. */
  readonly invalidParameter: number
  readonly store: Store
  readonly topics: Map<string, TopicConfig>
  readonly groups: Map<string, Group>
  readonly members: Members = new Members(this)
  readonly locks: Locks
  /** The messages that wait for a delay, a time or the end of a transaction, by commit-log offset. */
  readonly waiting = new Map<bigint, Cancel>()
  /** The end of each lite topic, by the name of its index. */
  readonly liteEnds = new Map<string, number>()
  /** `brokerPermission`, which masks that of each topic in the routes. */
  permission: number = readWrite
  readonly #nameServers: ReadonlyArray<NameServer>
  #cancelRegistration: Cancel | undefined
  #host: { readonly address: string; readonly bytes: Uint8Array } | undefined

  constructor(world: World, name: string, address: string, nameServers: ReadonlyArray<NameServer>, master?: Broker) {
    super(world, name, address)
    this.brokerName = master?.brokerName ?? name
    this.brokerId = master === undefined ? 0 : 1
    this.is5 = world.settings.is5
    this.invalidParameter = this.is5 ? ResponseCode.InvalidParameter : ResponseCode.SystemError
    this.store = master?.store ?? new Store(world)
    this.topics = master?.topics ?? systemTopics(world, name)
    this.groups = master?.groups ?? new Map<string, Group>()
    this.locks = new Locks(world.background.now)
    this.#nameServers = nameServers
    this.store.onDrop.add((entry) => this.release(entry))
  }

  get isSlave(): boolean {
    return this.brokerId !== 0
  }

  /** Its address as messages and offset ids carry it. */
  get storeHost(): Uint8Array {
    const address = this.tcpAddress ?? this.address
    if (this.#host?.address !== address) this.#host = { address, bytes: encodeHost(address) }
    return this.#host.bytes
  }

  /** Stores a message as it is, in the queue that it names. */
  append(draft: Draft): Entry {
    this.world.routine.clock.wake()
    return this.store.append(draft, this.storeHost, this.now())
  }

  /** Runs a task for a stored message after a delay, unless the message is released or dropped first. */
  hold(entry: Entry, millis: number, task: () => void): void {
    const due = (): void => {
      this.waiting.delete(entry.commitLogOffset)
      task()
    }
    this.waiting.set(entry.commitLogOffset, this.after(millis, due))
  }

  release(entry: Entry): void {
    this.waiting.get(entry.commitLogOffset)?.()
    this.waiting.delete(entry.commitLogOffset)
  }

  /** Creates or changes a topic, and tells the NameServers. */
  setTopic(topic: string, config: TopicConfig): TopicConfig {
    // Some replies have a row for each queue.
    if (Math.max(config.readQueueNums, config.writeQueueNums) > maxQueues) {
      throw new Refusal(this.invalidParameter, `the fake allows a topic ${maxQueues} queues on each broker`)
    }
    checkRoom(this.topics, topic, "topics")
    this.topics.set(topic, config)
    this.world.routine.clock.wake()
    if (this.isActive) for (const nameServer of this.#nameServers) nameServer.register(this, [[topic, config]])
    return config
  }

  deleteTopic(topic: string): void {
    this.topics.delete(topic)
    this.store.deleteTopic(topic)
    if (this.is5) for (const group of this.groups.values()) group.offsets.byTopic.delete(topic)
  }

  ensureTopic(topic: string, queues: number): TopicConfig {
    return this.topics.get(topic) ?? this.setTopic(topic, topicConfig(queues))
  }

  /** A group's record, whether or not the group has been created. */
  group(name: string): Group {
    checkRoom(this.groups, name, "groups")
    const group = this.groups.get(name) ?? new Group()
    this.groups.set(name, group)
    return group
  }

  /** A group's settings, after creating it if the cluster allows that. */
  findGroup(name: string): GroupConfig | undefined {
    const known = this.groups.get(name)?.config
    if (known !== undefined || !(this.world.settings.autoCreateGroups || name === toolsGroup)) return known
    if (this.is5 && !/^[%|\w-]{1,120}$/.test(name)) return undefined
    return (this.group(name).config = defaultGroupConfig)
  }

  requireGroup(name: string): GroupConfig {
    const config = this.findGroup(name)
    if (config !== undefined) return config
    throw new Refusal(ResponseCode.GroupNotExist, `subscription group [${name}] does not exist`)
  }

  requireTopic(topic: string): TopicConfig {
    const config = this.topics.get(topic)
    if (config !== undefined) return config
    if (this.is5 && this.world.settings.liteTopics && topic.startsWith("%LMQ%")) return topicConfig(1)
    throw new Refusal(ResponseCode.TopicNotExist, `topic[${topic}] not exist, apply first please!`)
  }

  /** Tells every NameServer of itself and its topics, now and every 30 s. */
  register(): void {
    this.#cancelRegistration?.()
    for (const nameServer of this.#nameServers) nameServer.register(this, this.topics)
    this.#cancelRegistration = this.after(registrationMillis, () => this.register(), this.world.routine.timers)
  }

  override start(): void {
    this.register()
    super.start()
  }

  override stop(): void {
    super.stop()
    this.locks.clear()
    for (const nameServer of this.#nameServers) nameServer.unregister(this)
  }
}
