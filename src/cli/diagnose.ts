import * as Predicate from "effect/Predicate"
import type { BrokerCheck, CallError, ClientOptions } from "../index.ts"
import { count } from "./text.ts"

/** What is wrong, and what to change. */
export interface Diagnosis {
  readonly problem: string
  readonly advice: string
}

const untrusted = /SELF_SIGNED|UNABLE_TO_(GET_ISSUER|VERIFY)|CERT_(UNTRUSTED|SIGNATURE)/

const unreachable = {
  NameServer: "Start it, or correct -n or ROCKETMQ_NAMESRV_ADDR.",
  broker:
    "This is the address that the broker advertises. If it is running, set its brokerIP1 to an address that this machine can reach, or set ROCKETMQ_MAP_ADDRESS=ADVERTISED=REACHABLE.",
} as const

const ofTls = (code: string, detail: string): Diagnosis | undefined => {
  if (untrusted.test(code)) {
    return {
      problem: `its certificate is not trusted (${detail})`,
      advice: "Set ROCKETMQ_TLS_CA_FILE to the PEM file of the authority that signed it.",
    }
  }
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID") {
    return {
      problem: `its certificate is for another name (${detail})`,
      advice: "Set ROCKETMQ_TLS_SERVER_NAME to a name that the certificate carries.",
    }
  }
  if (/^CERT_(HAS_EXPIRED|NOT_YET_VALID)/.test(code)) {
    return {
      problem: `its certificate is out of date (${detail})`,
      advice: "Renew it, or correct this machine's clock.",
    }
  }
  return undefined
}

const ofDenial = (remark: string, { credentials }: ClientOptions): Diagnosis => {
  if (credentials === undefined) {
    return { problem: "it needs credentials", advice: "Set ROCKETMQ_ACCESS_KEY and ROCKETMQ_SECRET_KEY." }
  }
  // Brokers give one code for every refusal.
  if (/signature/i.test(remark)) return { problem: "the secret key is wrong", advice: "Correct ROCKETMQ_SECRET_KEY." }
  if (/no acl config|not found/i.test(remark)) {
    return { problem: "it knows no such access key", advice: "Correct ROCKETMQ_ACCESS_KEY, or create the account." }
  }
  return { problem: `it denied access (${remark})`, advice: "Check the account's status and permissions." }
}

export const diagnose = (role: keyof typeof unreachable, error: CallError, options: ClientOptions): Diagnosis => {
  switch (error._tag) {
    case "AccessDeniedError":
      return ofDenial(error.remark, options)
    case "ConnectionError": {
      const cause: unknown = error.cause instanceof AggregateError ? error.cause.errors[0] : error.cause
      const code = Predicate.hasProperty(cause, "code") ? String(cause.code) : ""
      const detail = cause instanceof Error ? cause.message.trim() : String(cause)
      const certificate = ofTls(code, detail)
      if (certificate !== undefined) return certificate
      if (code === "ECONNREFUSED") return { problem: "nothing is listening there", advice: unreachable[role] }
      if (/^(ENOTFOUND|EAI_)/.test(code)) return { problem: "its host name is unknown", advice: unreachable[role] }
      if (error.notSent && !/ECONNRESET|EPROTO|ERR_(SSL|OSSL)/.test(code))
        return { problem: detail, advice: unreachable[role] }
      return {
        problem: `it closed the connection (${detail})`,
        advice: options.tls
          ? "If it has TLS disabled, set ROCKETMQ_TLS=false. If it wants a client certificate, set ROCKETMQ_TLS_CERT_FILE and ROCKETMQ_TLS_KEY_FILE."
          : "If it enforces TLS, set ROCKETMQ_TLS=true. Otherwise check that this is RocketMQ's remoting port.",
      }
    }
    case "RequestTimeoutError":
      return error.notSent
        ? { problem: "connecting timed out", advice: `${unreachable[role]} Check firewalls too.` }
        : {
            problem: "it accepts connections but does not answer",
            advice: "Check its load, and that this is RocketMQ's remoting port, or raise ROCKETMQ_REQUEST_TIMEOUT.",
          }
    case "BrokerError":
      return { problem: error.message, advice: "Look at its log, and check that the servers behind it are running." }
    default:
      return { problem: error.message, advice: unreachable[role] }
  }
}

// RocketMQ's diskSpaceWarningLevelRatio.
const fullDisk = 0.9
const farMillis = 5000
const topicsShown = 10

/** What is wrong with a broker that answers. */
export const faultsOf = (broker: BrokerCheck, all: ReadonlyArray<BrokerCheck>): Array<Diagnosis> => {
  const { brokerName, clockAheadMillis: ahead = 0, diskUsed = 0, readOnlyTopics: topics, takesWrites } = broker
  const more = topics.length > topicsShown ? ` and ${topics.length - topicsShown} more` : ""
  const faults: Array<Diagnosis | false> = [
    diskUsed >= fullDisk && {
      problem: `its disk is ${Math.floor(diskUsed * 100)}% full, and a stock broker takes no messages from 90%`,
      advice: "Free some space, add disk, or lower fileReservedTime.",
    },
    !all.some((other) => other.brokerName === brokerName && other.brokerId === 0) && {
      problem: "its master is down",
      advice: "Start the master.",
    },
    !takesWrites && {
      problem: "it is read-only, and takes no writes",
      advice: "Unless it is being drained, set its brokerPermission to 6, or undo wipeWritePerm.",
    },
    topics.length > 0 && {
      problem: `it takes no writes to the read-only ${topics.length === 1 ? "topic" : "topics"} ${topics.slice(0, topicsShown).join(", ")}${more}`,
      advice: "Unless that is meant, run topic create NAME --permission read-write, with --write-queues above 0.",
    },
    Math.abs(ahead) > farMillis && {
      problem: `its clock is ${count(Math.round(Math.abs(ahead) / 1000), "second")} ${ahead > 0 ? "ahead of" : "behind"} this machine's`,
      advice: "Set both by NTP. Delivery times, starts from a time and the ages of messages are wrong by as much.",
    },
  ]
  return faults.filter((fault) => fault !== false)
}
