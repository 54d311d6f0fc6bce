import type { Command } from "../../model/Command.ts"
import type { Input } from "../../protocol/Request.ts"
import { Perm } from "../../protocol/requests/nameServer.ts"
import { LitePull, Pull, PullFlag } from "../../protocol/requests/pull.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { Broker } from "../broker/broker.ts"
import { everything, type Filter, filterOf, makeFilter } from "../broker/filter.ts"
import type { Entry, Queue } from "../broker/store.ts"
import { type Call, type Family, handle, Refusal } from "../server/handler.ts"
import { commit } from "./offsets.ts"

type PullInput = Input<typeof Pull>

const memoryCaps = { messages: 32, bytes: 256 * 1024 }
const diskCaps = { messages: 8, bytes: 64 * 1024 }
const maxHeldPerConnection = 65_536
const maxScanned = 800
const sweepMillis = 5000

/** Reads from `offset` within a stock broker's caps, and tells where to go on. */
export const scan = (
  queue: Queue,
  offset: number,
  wanted: number,
  filter: Filter,
  caps: typeof memoryCaps = memoryCaps,
): { readonly found: ReadonlyArray<Entry>; readonly next: number } => {
  const found: Array<Entry> = []
  const limit = offset + Math.max(maxScanned, wanted)
  let next = offset
  let bytes = 0
  for (let entry = queue.at(next); entry !== undefined && next < limit; entry = queue.at(++next)) {
    if (found.length > 0 && (found.length >= Math.min(wanted, caps.messages) || bytes + entry.size > caps.bytes)) break
    if (!filter(entry)) continue
    found.push(entry)
    bytes += entry.size
  }
  return { found, next }
}

const check = (broker: Broker, { consumerGroup, queueId, topic }: PullInput): void => {
  if (broker.isSlave && broker.is5 && !broker.world.allows("slaveReads")) {
    throw new Refusal(ResponseCode.SystemBusy, "[REJECTREQUEST]system busy, start flow control for a while")
  }
  if (!broker.requireGroup(consumerGroup).consumeEnable) {
    throw new Refusal(ResponseCode.NoPermission, `subscription group no permission, ${consumerGroup}`)
  }
  const { perm, readQueueNums } = broker.requireTopic(topic)
  if (!(perm & Perm.Read))
    throw new Refusal(ResponseCode.NoPermission, `the topic[${topic}] pulling message is forbidden`)
  if (queueId < 0 || queueId >= readQueueNums) {
    const remark = `queueId[${queueId}] is illegal, topic:[${topic}] topicConfig.readQueueNums:[${readQueueNums}]`
    throw new Refusal(broker.invalidParameter, remark)
  }
}

const filterFor = (broker: Broker, input: PullInput): Filter => {
  if (input.sysFlag & PullFlag.OwnFilter) {
    try {
      return makeFilter(broker, input.expressionType, input.subscription)
    } catch (error) {
      // A real broker lets everything through a pull's own SQL if it cannot compile it.
      if (error instanceof Refusal && error.code === ResponseCode.SubscriptionParseFailed) return everything
      throw error
    }
  }
  const group = broker.members.consumers.get(input.consumerGroup)
  if (group === undefined) throw new Refusal(ResponseCode.SubscriptionNotExist, "the consumer's group info not exist")
  const subscription = group.subscriptions.get(input.topic)
  if (subscription === undefined) {
    throw new Refusal(ResponseCode.SubscriptionNotExist, "the consumer's subscription not exist")
  }
  if (subscription.subVersion < input.subVersion) {
    throw new Refusal(ResponseCode.SubscriptionNotLatest, "the consumer's subscription not latest")
  }
  return filterOf(broker, subscription)
}

const read = (broker: Broker, input: PullInput, filter: Filter): Command => {
  const { queueId, queueOffset, topic } = input
  const queue = broker.store.queue(topic, queueId)
  const isCold = broker.store.isCold(queue.at(queueOffset))
  const suggestWhichBrokerId =
    isCold && broker.world.settings.slaves && broker.world.settings.slaveReads !== false ? 1 : 0
  const reply = (code: number, remark: string, nextBeginOffset: number, body: ReadonlyArray<Entry> = []): Command => {
    const header = { nextBeginOffset, minOffset: queue.start, maxOffset: queue.end, suggestWhichBrokerId }
    return { ...Pull.encodeReply({ ...header, body }, code), remark }
  }
  const resets = broker.group(input.consumerGroup).resets
  const reset = resets.get(topic, queueId)
  if (reset !== undefined) {
    resets.delete(topic, queueId)
    return reply(ResponseCode.PullOffsetMoved, "OFFSET_RESET", reset)
  }
  if (queue.end === 0) {
    return reply(queueOffset === 0 ? ResponseCode.PullNotFound : ResponseCode.PullOffsetMoved, "NO_MESSAGE_IN_QUEUE", 0)
  }
  if (queueOffset < queue.start) return reply(ResponseCode.PullOffsetMoved, "OFFSET_TOO_SMALL", queue.start)
  if (queueOffset === queue.end) return reply(ResponseCode.PullNotFound, "OFFSET_OVERFLOW_ONE", queueOffset)
  if (queueOffset > queue.end) {
    return reply(ResponseCode.PullOffsetMoved, "OFFSET_OVERFLOW_BADLY", broker.is5 || queue.start > 0 ? queue.end : 0)
  }
  const { found, next } = scan(queue, queueOffset, input.maxMsgNums, filter, isCold ? diskCaps : memoryCaps)
  return found.length === 0
    ? reply(ResponseCode.PullRetryImmediately, "NO_MATCHED_MESSAGE", next)
    : reply(ResponseCode.Success, "FOUND", next, found)
}

/** Pulls, which wait for a matching message when they ask to. */
export const pull: Family<Broker> = (broker) => {
  const held = new Map<string, Set<(entry: Entry) => void>>()
  broker.store.onAppend.add((entry) => held.get(`${entry.queueId} ${entry.topic}`)?.forEach((offer) => offer(entry)))

  const hold = (input: PullInput, filter: Filter, { finish, session }: Call): void => {
    if (session.onClose.size > maxHeldPerConnection) throw new Refusal(ResponseCode.SystemBusy, "too many pulls wait")
    const key = `${input.queueId} ${input.topic}`
    const waiters = held.get(key) ?? new Set()
    const forget = (): void => {
      cancel()
      broker.world.skippingPolls.delete(answer)
      session.onClose.delete(forget)
      if (waiters.delete(offer) && waiters.size === 0) held.delete(key)
    }
    const answer = (): void => {
      forget()
      if (!session.isOpen) return
      finish(() => {
        check(broker, input)
        return read(broker, input, filterFor(broker, input))
      })
    }
    const offer = (entry: Entry): void => {
      if (!broker.isActive) return
      if (!filter(entry)) return void broker.world.skippingPolls.add(answer)
      forget()
      // After the rest of the batch, if it is one.
      broker.world.background.soon(answer)
    }
    const cancel = broker.atSweep(sweepMillis, input.suspendTimeoutMillis, answer)
    session.onClose.add(forget)
    held.set(key, waiters.add(offer))
  }

  const answer = (input: PullInput, call: Call): Command | undefined => {
    check(broker, input)
    const filter = filterFor(broker, input)
    const reply = read(broker, input, filter)
    if (input.sysFlag & PullFlag.Commit)
      commit(broker, input.consumerGroup, input.topic, input.queueId, input.commitOffset)
    if (reply.code !== ResponseCode.PullNotFound || !(input.sysFlag & PullFlag.LongPoll)) return reply
    hold(input, filter, call)
    return undefined
  }

  return [handle(Pull, answer), ...(broker.is5 ? [handle(LitePull, answer)] : [])]
}
