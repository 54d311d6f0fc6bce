import { encodeOffsetId } from "../../protocol/OffsetId.ts"
import { decodeProperties, Property } from "../../protocol/Properties.ts"
import { CheckTransaction, EndTransaction } from "../../protocol/requests/transaction.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { SysFlag } from "../../protocol/SysFlag.ts"
import type { Broker } from "../broker/broker.ts"
import { park, unparked, withProperties } from "../broker/delivery.ts"
import type { Draft, Entry } from "../broker/store.ts"
import { type Family, handle, Refusal } from "../server/handler.ts"

const halfTopic = "RMQ_SYS_TRANS_HALF_TOPIC"
const givenUpTopic = "TRANS_CHECK_MAX_TIME_TOPIC"
const maxChecks = 15

/** How long the sender asked to be left unchecked. */
const immunityOf = (half: Draft): number | undefined => {
  const seconds = Number(decodeProperties(half.properties)[Property.CheckImmunity])
  return seconds >= 0 ? seconds * 1000 : undefined
}

const check = (broker: Broker, previous: Entry): void => {
  const properties = decodeProperties(previous.properties)
  const checks = Number(properties[Property.CheckTimes] ?? 0)
  if (checks >= maxChecks) {
    broker.ensureTopic(givenUpTopic, 1)
    return void broker.append({ ...previous, topic: givenUpTopic, queueId: 0 })
  }
  // A pass during the immunity, which counts from the sender's clock, asks nobody and still uses up a check.
  const isImmune = broker.now() - previous.bornTimestamp < (immunityOf(previous) ?? -Infinity)
  // Each check stores the half message again, without its flag, and only the new offsets end the checking.
  const half = broker.append(
    withProperties({ ...previous, flag: 0 }, { [Property.CheckTimes]: `${checks + 1}`, [Property.Wait]: "false" }),
  )
  broker.hold(half, broker.world.settings.transactionCheckInterval, () => check(broker, half))
  if (isImmune) return
  const producers = [...(broker.members.producers.get(properties[Property.ProducerGroup] ?? "")?.keys() ?? [])]
  producers[broker.world.random(producers.length)]?.push(
    CheckTransaction.encode({
      tranStateTableOffset: BigInt(half.queueOffset),
      commitLogOffset: half.commitLogOffset,
      msgId: properties[Property.Id],
      transactionId: properties[Property.Id],
      offsetMsgId: encodeOffsetId(half.storeHost, half.commitLogOffset),
      topic: broker.is5 ? halfTopic : undefined,
      brokerName: broker.is5 ? broker.brokerName : undefined,
      body: [{ ...half, ...unparked(half) }],
    }),
  )
}

/** Stores a transaction's message out of sight, and asks its producers about it until it is ended. */
export const storeHalf = (broker: Broker, draft: Draft): Entry => {
  const { background, settings } = broker.world
  const half = park(broker, { ...draft, sysFlag: draft.sysFlag & ~SysFlag.TransactionMask }, halfTopic, 0)
  const now = background.now()
  const period = settings.transactionCheckInterval
  const age = broker.now() - draft.bornTimestamp
  const wait = immunityOf(draft) !== undefined || age < 0 ? 0 : Math.max(settings.transactionTimeout - age, 0)
  const firstCheck = Math.ceil((now + Math.max(wait, 1)) / period) * period
  broker.hold(half, firstCheck - now, () => check(broker, half))
  return half
}

/** Committing and rolling back. As on a real broker, a repeated commit delivers again. */
export const transactions: Family<Broker> = (broker) => [
  handle(EndTransaction, (input) => {
    if (broker.isSlave) throw new Refusal(ResponseCode.SlaveNotAvailable, "")
    const commits = input.commitOrRollback === SysFlag.TransactionCommit
    if (!commits && input.commitOrRollback !== SysFlag.TransactionRollback) return undefined
    const half = broker.store.at(input.commitLogOffset)
    const wrong = (remark: string): Refusal => new Refusal(ResponseCode.SystemError, remark)
    if (half?.topic !== halfTopic) throw wrong("Find prepared transaction message failed")
    const immunity = Math.max(immunityOf(half) ?? Infinity, broker.world.settings.transactionTimeout)
    if (broker.is5 && !input.fromTransactionCheck && broker.now() - half.bornTimestamp > immunity) {
      throw new Refusal(ResponseCode.IllegalOperation, "")
    }
    const group = decodeProperties(half.properties)[Property.ProducerGroup]
    if (group !== input.producerGroup) throw wrong("The producer group wrong")
    if (BigInt(half.queueOffset) !== input.tranStateTableOffset) throw wrong("The transaction state table offset wrong")
    broker.release(half)
    if (commits) {
      const sysFlag = half.sysFlag | SysFlag.TransactionCommit
      const cleared = broker.is5 ? { [Property.RealTopic]: undefined, [Property.RealQueueId]: undefined } : {}
      broker.append({ ...withProperties(unparked(half), cleared), sysFlag, preparedOffset: half.commitLogOffset })
    }
    return EndTransaction.encodeReply({})
  }),
]
