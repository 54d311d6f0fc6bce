/** What a broker's refusal of a send says about the message. */
import type { BrokerError, CallError, NotDurableError } from "../model/errors.ts"
import type { Ending } from "../runtime/window.ts"
import { ResponseCode } from "./ResponseCode.ts"

// Code 1 is also how brokers refuse a size or a name, and only the remark tells.
const sizeRemark = /size exceed|too long|too large|length too|longer than|length of .* is|body size/i
const nameRemark = /illegal characters|topic is blank|conflict with system|topic.* is not allowed/i
const overloadRemark = /\[(?:REJECTREQUEST|TIMEOUT_CLEAN_QUEUE|PCBUSY_CLEAN_QUEUE|OVERLOAD)\]/
const queueRemark = /queueId.* is illegal/

/** Whether it is about the message's size or its topic's name, which no other try can change. */
export const isPermanent = ({ code, remark }: BrokerError): boolean =>
  code === ResponseCode.SystemError && (sizeRemark.test(remark) || nameRemark.test(remark))

/** Whether the topic has no such queue on that broker, so that the sender's route is out of date. */
export const isQueueGone = (error: CallError): boolean => error._tag === "BrokerError" && queueRemark.test(error.remark)

/** Whether the broker may have the message in spite of the error. In doubt, it may. */
export const mayHaveStored = (error: CallError): boolean => {
  if (error._tag === "AccessDeniedError") return false
  if (error._tag !== "BrokerError") return !("notSent" in error && error.notSent)
  // DLedger reports a message that it wrote, and could not replicate in time, as a busy page cache.
  if (error.code in durabilityStatus || error.remark.includes("[PC_SYNCHRONIZED]")) return true
  // It stands for any exception, and a proxy also gives it when the broker behind is slow.
  return (
    error.code === ResponseCode.SystemError &&
    !isPermanent(error) &&
    ![overloadRemark, queueRemark].some((remark) => remark.test(error.remark))
  )
}

/** Whether the broker had no room for the request, and did not run it. */
export const isBusy = (error: CallError): boolean =>
  error._tag === "BrokerError" &&
  (error.code === ResponseCode.SystemBusy ||
    error.code === ResponseCode.FlowControl ||
    overloadRemark.test(error.remark)) &&
  !mayHaveStored(error)

/** What a failed request tells a flow-control window. */
export const endingOf = (error: CallError | undefined): Ending =>
  error === undefined || error._tag === "AccessDeniedError"
    ? "refused"
    : error._tag !== "BrokerError"
      ? "lost"
      : isBusy(error)
        ? "busy"
        : "refused"

/** Whether a batch was refused for something in it, so that its messages may pass one by one. */
export const blamesContent = (error: CallError): boolean =>
  error._tag === "BrokerError" &&
  (error.code === ResponseCode.MessageIllegal ||
    (error.code === ResponseCode.SystemError && sizeRemark.test(error.remark)))

/** The answers that mean stored, but not as safely as the broker is set to. */
export const durabilityStatus: Readonly<Record<number, NotDurableError["status"]>> = {
  [ResponseCode.FlushDiskTimeout]: "FlushDiskTimeout",
  [ResponseCode.FlushSlaveTimeout]: "FlushSlaveTimeout",
  [ResponseCode.SlaveNotAvailable]: "SlaveNotAvailable",
}
