import type { Command } from "../../model/Command.ts"
import { Property } from "../../protocol/Properties.ts"
import type { Input } from "../../protocol/Request.ts"
import { Perm } from "../../protocol/requests/nameServer.ts"
import {
  AckBatch,
  AwaitMessages,
  ChangeInvisibility,
  maxPopCount,
  Pop,
  poppedFrom,
} from "../../protocol/requests/pop.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import type { Broker } from "../broker/broker.ts"
import { withProperties } from "../broker/delivery.ts"
import { makeFilter } from "../broker/filter.ts"
import type { Group } from "../broker/group.ts"
import { PopQueue } from "../broker/popQueue.ts"
import { type Call, type Family, handle, Refusal } from "../server/handler.ts"
import { scan } from "./pull.ts"

type Reader = Input<typeof AwaitMessages>

const retryTopicOf = (topic: string, group: string): string =>
  topic.startsWith(poppedFrom("", group, "1")) ? topic : poppedFrom(topic, group, "1")

/** POP, which only 5.x has. A queue with no offset starts at its first message, and there is no ordered form. */
export const pop: Family<Broker> = (broker) => {
  if (!broker.is5) return []
  const queues = new WeakMap<Group, Map<string, PopQueue>>()
  const waiters = new Map<() => void, Reader>()
  let popTime = 0
  let pops = 0

  const queueOf = (name: string, topic: string, queueId: number): PopQueue => {
    const group = broker.group(name)
    const known = queues.get(group) ?? new Map<string, PopQueue>()
    const key = `${queueId} ${topic}`
    const queue = known.get(key) ?? new PopQueue(broker, name, topic, queueId, retryTopicOf(topic, name))
    queues.set(group, known.set(key, queue))
    return queue
  }

  // Each pop begins at the next queue, so that none starves.
  const queuesFor = ({ consumerGroup, queueId, topic }: Reader): Array<PopQueue> => {
    const { attributes, perm, readQueueNums } = broker.requireTopic(topic)
    if (!(perm & Perm.Read))
      throw new Refusal(ResponseCode.NoPermission, `the topic[${topic}] peeking message is forbidden`)
    if (!broker.requireGroup(consumerGroup).consumeEnable) {
      throw new Refusal(ResponseCode.NoPermission, `subscription group no permission, ${consumerGroup}`)
    }
    const ids = queueId < 0 ? Array.from({ length: readQueueNums }, (_, id) => id) : [queueId]
    const all = ids.map((id) => queueOf(consumerGroup, topic, id))
    const retries = retryTopicOf(topic, consumerGroup)
    if (broker.topics.has(retries)) all.push(queueOf(consumerGroup, retries, 0))
    if (attributes["message.type"] === "PRIORITY") return all.toReversed()
    return [...all.splice(pops % all.length), ...all]
  }

  const restOf = (all: ReadonlyArray<PopQueue>): number =>
    all.reduce((sum, queue) => sum + queue.messages.end - queue.next, 0)

  // Under a TestClock many fall in one millisecond, and this is what tells them apart.
  const nextPopTime = (): number => (popTime = Math.max(popTime + 1, broker.now()))

  const take = (input: Input<typeof Pop>): Command => {
    const { invisibleTime, maxMsgNums, topic } = input
    if (maxMsgNums > maxPopCount) throw new Refusal(ResponseCode.InvalidParameter, "a pop's num is greater than 32")
    const all = queuesFor(input)
    const filter = makeFilter(broker, input.expType, input.exp)
    const header = { popTime: nextPopTime(), invisibleTime, reviveQid: 0 }
    const body: Array<StoredMessage> = []
    const starts: Array<string> = []
    const offsets: Array<string> = []
    pops++
    for (const queue of all) {
      const { next: start, queueId } = queue
      const room = maxMsgNums - body.length
      const { found, next } = room > 0 ? scan(queue.messages, start, room, filter) : { found: [], next: start }
      for (const entry of found) {
        const offset = entry.queueOffset
        const handle = [start, popTime, invisibleTime, 0, 1, broker.brokerName, queueId, offset].join(" ")
        queue.hide(entry, { start, popTime, offset }, invisibleTime, 1)
        body.push(
          queue.topic === topic
            ? entry
            : { ...entry, ...withProperties(entry, { [Property.PopHandle]: handle }), topic },
        )
      }
      queue.commit(next)
      if (found.length === 0) continue
      const name = `${queue.topic === topic ? 0 : 1} ${queueId}`
      starts.push(`${name} ${start}`)
      offsets.push(`${name} ${found.map((entry) => entry.queueOffset).join()}`)
    }
    const info = { restNum: restOf(all), startOffsetInfo: starts.join(";"), msgOffsetInfo: offsets.join(";") }
    const code = body.length > 0 ? ResponseCode.Success : ResponseCode.PollingTimeout
    return Pop.encodeReply({ ...header, ...info, body }, code)
  }

  /** Answers once there is a message, or when the poll's time is up. */
  const poll = (input: Reader, { finish, session }: Call, answer: () => Command): Command | undefined => {
    if (restOf(queuesFor(input)) > 0 || input.pollTime <= 0) return answer()
    const forget = (): void => {
      cancel()
      waiters.delete(wake)
      session.onClose.delete(forget)
    }
    const wake = (): void => {
      forget()
      broker.world.background.soon(() => session.isOpen && finish(answer))
    }
    const cancel = broker.after(input.pollTime, wake, broker.world.routine.timers)
    waiters.set(wake, input)
    session.onClose.add(forget)
    return undefined
  }

  broker.store.onAppend.add(({ topic }) => {
    if (!broker.isActive) return
    for (const [wake, reader] of waiters) {
      if (topic === reader.topic || topic === retryTopicOf(reader.topic, reader.consumerGroup)) wake()
    }
  })

  return [
    handle(Pop, (input, call) => {
      if (input.bornTime !== 0 && broker.now() - input.bornTime - input.pollTime > 500) {
        throw new Refusal(ResponseCode.PollingTimeout, "pop message is timeout too much")
      }
      return poll(input, call, () => take(input))
    }),

    handle(AwaitMessages, (input, call) =>
      poll(input, call, () => AwaitMessages.encodeReply({ hasMsg: restOf(queuesFor(input)) > 0, pollingFull: false })),
    ),

    handle(AckBatch, ({ body }) => {
      for (const { bits, consumerGroup, popTime, queueId, retry, start, topic } of body.acks) {
        const queue = queueOf(consumerGroup, poppedFrom(topic, consumerGroup, retry), queueId)
        for (let bit = 0; bit < bits.length * 8; bit++) {
          if ((bits[bit >> 3] ?? 0) & (1 << (bit & 7))) queue.acknowledge({ start, popTime, offset: start + bit })
        }
        queue.commit()
      }
      return AckBatch.encodeReply({})
    }),

    handle(ChangeInvisibility, ({ consumerGroup, extraInfo, invisibleTime, offset, queueId, suspend, topic }) => {
      broker.requireTopic(topic)
      const queue = queueOf(consumerGroup, topic, queueId)
      const entry = queue.messages.at(offset)
      if (entry === undefined) throw new Refusal(ResponseCode.NoMessage, `there is no message at ${offset}`)
      const [start = NaN, earlier = NaN] = extraInfo.split(" ").map(Number)
      queue.acknowledge({ start, popTime: earlier, offset })
      queue.hide(entry, { start: offset, popTime: nextPopTime(), offset }, invisibleTime, suspend ? 0 : 1)
      return ChangeInvisibility.encodeReply({ popTime, invisibleTime, reviveQid: 0 })
    }),
  ]
}
