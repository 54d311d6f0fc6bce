import * as Predicate from "effect/Predicate"
import type { CallError, ClientOptions } from "../index.ts"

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
    default:
      return { problem: error.message, advice: unreachable[role] }
  }
}
