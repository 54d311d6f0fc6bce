import * as Schema from "effect/Schema"
import * as SchemaGetter from "effect/SchemaGetter"
import type { SendResult } from "./Message.ts"
import { printable, quote } from "./text.ts"

const maxDescription = 2000

/** The text of anything thrown or failed with: one line of bounded length, with nothing that a terminal would obey. */
export const describe = (cause: unknown): string => {
  // Node reports a name with several dead addresses as an AggregateError with no message.
  if (cause instanceof AggregateError) return cause.errors.map(describe).join(", ")
  // OpenSSL's message buries its reason among addresses and file names.
  if (cause instanceof Error && "library" in cause && "reason" in cause) return describe(cause.reason)
  const text = (cause instanceof Error ? cause.message : String(cause)).slice(0, maxDescription)
  return printable(text.replace(/[\s\p{Cc}]+/gu, " ").trim())
}

const codeOf = (error: unknown): string | undefined =>
  error instanceof Error && "code" in error ? String(error.code) : undefined

// On the wire a cause is only what an error's message says of it, since the rest may hold a secret.
const cause = Schema.optional(
  Schema.Struct({ name: Schema.String, message: Schema.String, code: Schema.optionalKey(Schema.String) }).pipe(
    Schema.decodeTo(Schema.Unknown, {
      decode: SchemaGetter.transform(({ message, ...rest }): unknown => Object.assign(new Error(message), rest)),
      encode: SchemaGetter.transform((error: unknown) => {
        const code = codeOf(error)
        return { name: error instanceof Error ? error.name : "Error", message: describe(error), ...(code && { code }) }
      }),
    }),
  ),
) as unknown as Schema.optional<Schema.Codec<unknown, unknown>>

/** The Schema of a `SendResult`. */
export const SendResultSchema: Schema.Codec<SendResult> = Schema.Struct({
  messageId: Schema.String,
  offsetMessageId: Schema.String,
  queue: Schema.Struct({ topic: Schema.String, brokerName: Schema.String, queueId: Schema.Int }),
  queueOffset: Schema.Finite,
  recallHandle: Schema.optionalKey(Schema.String),
})

/** An option was refused before any I/O. */
export class InvalidConfigError extends Schema.TaggedError<InvalidConfigError>()("InvalidConfigError", {
  field: Schema.String,
  reason: Schema.String,
  cause,
}) {
  override get message(): string {
    return `Invalid option ${this.field}: ${this.reason}`
  }
}

/** A topic or group name was refused before any I/O. */
export class InvalidNameError extends Schema.TaggedError<InvalidNameError>()("InvalidNameError", {
  field: Schema.Literals(["topic", "group"]),
  value: Schema.String,
  reason: Schema.String,
}) {
  override get message(): string {
    return `Invalid ${this.field} name ${quote(this.value, 300)}: ${this.reason}`
  }
}

/** A message was refused before any I/O, or one that was read cannot be decoded. */
export class InvalidMessageError extends Schema.TaggedError<InvalidMessageError>()("InvalidMessageError", {
  field: Schema.String,
  reason: Schema.String,
  cause,
}) {
  override get message(): string {
    return printable(`Invalid message ${this.field}: ${this.reason}`)
  }
}

/** That group is already open on this client. */
export class DuplicateGroupError extends Schema.TaggedError<DuplicateGroupError>()("DuplicateGroupError", {
  role: Schema.Literals(["producer", "consumer"]),
  group: Schema.String,
}) {
  override get message(): string {
    return `The ${this.role} group ${this.group} is already open on this client. Share that ${this.role}, or give this one a client of its own.`
  }
}

// By the code of Node's error.
const connectionAdvice: ReadonlyArray<readonly [RegExp, string]> = [
  [/^ERR_TLS_CERT_ALTNAME/, "Set tls.serverName to a name that its certificate has."],
  [
    /^ERR_SSL_.*ALERT_.*(CERTIFICATE|UNKNOWN_CA)/,
    "It wants a client certificate that it trusts: check tls.cert and tls.key.",
  ],
  [/^(UNABLE_TO_(VERIFY|GET_ISSUER)|.*SELF_SIGNED)/, "Set tls.ca to the authority that signed its certificate."],
  [/^(CERT_|ERR_SSL_|ERR_OSSL_)/, "Check its certificate and the tls option."],
  [/^(ENOTFOUND|EAI_AGAIN)/, "Check the host name: it does not resolve."],
]

const adviceFor = (error: unknown): string => {
  const code = codeOf(error) ?? ""
  const [, advice] = connectionAdvice.find(([pattern]) => pattern.test(code)) ?? []
  return advice ?? "Check that it is running and reachable from here."
}

/** A connection could not be made, or ended before the reply. */
export class ConnectionError extends Schema.TaggedError<ConnectionError>()("ConnectionError", {
  address: Schema.String,
  /** True when the request is known not to have left this process. */
  notSent: Schema.optional(Schema.Boolean),
  cause,
}) {
  override get message(): string {
    const what = this.notSent ? "Cannot connect to" : "Lost the connection to"
    return `${what} ${this.address}${this.cause === undefined ? "" : ` (${describe(this.cause)})`}. ${adviceFor(this.cause)}`
  }
}

/** No reply came in time. The server may still carry out the request, unless `notSent`. */
export class RequestTimeoutError extends Schema.TaggedError<RequestTimeoutError>()("RequestTimeoutError", {
  address: Schema.String,
  timeoutMillis: Schema.Finite,
  notSent: Schema.optional(Schema.Boolean),
}) {
  override get message(): string {
    const what = this.notSent ? "could not be reached" : "did not answer"
    return `${this.address} ${what} within ${Math.round(this.timeoutMillis)} ms. Check its load and the network, or allow more time.`
  }
}

/** The other side sent bytes that are not RocketMQ's remoting protocol. */
export class ProtocolError extends Schema.TaggedError<ProtocolError>()("ProtocolError", {
  address: Schema.String,
  cause,
}) {
  override get message(): string {
    return `Cannot understand ${this.address}: ${describe(this.cause)}. Check that this is the remoting port of a RocketMQ server.`
  }
}

/** The client, producer or consumer was used after its scope closed. */
export class ClientClosedError extends Schema.TaggedError<ClientClosedError>()("ClientClosedError", {}) {
  override get message(): string {
    return "The RocketMQ client is closed. Use it only inside the scope or Layer that made it."
  }
}

/** What a `RemotingClient` fails with. */
export type RemotingError = ConnectionError | RequestTimeoutError | ProtocolError | ClientClosedError

const refusal = { address: Schema.String, code: Schema.Int, remark: Schema.String }

/** The broker refused these credentials, or they lack a permission. */
export class AccessDeniedError extends Schema.TaggedError<AccessDeniedError>()("AccessDeniedError", refusal) {
  override get message(): string {
    return `${this.address} denied access (code ${this.code}: ${describe(this.remark)}). Check the credentials and their permissions on this topic and group.`
  }
}

/** The broker refused the request. */
export class BrokerError extends Schema.TaggedError<BrokerError>()("BrokerError", refusal) {
  override get message(): string {
    return `${this.address} refused the request with code ${this.code}: ${describe(this.remark) || "see its log for the reason"}`
  }
}

/** What one request to one server can fail with. */
export type CallError = RemotingError | AccessDeniedError | BrokerError

/** The Schema of a `CallError`. */
export const CallError: Schema.Codec<CallError, unknown> = Schema.Union([
  ConnectionError,
  RequestTimeoutError,
  ProtocolError,
  ClientClosedError,
  AccessDeniedError,
  BrokerError,
])

/** One failed try at one server. */
export interface Attempt {
  readonly address: string
  readonly cause: CallError
}

const Attempts: Schema.Codec<ReadonlyArray<Attempt>, unknown> = Schema.Array(
  Schema.Struct({ address: Schema.String, cause: CallError }),
)

const listAttempts = (attempts: ReadonlyArray<Attempt>): string =>
  [...new Set(attempts.map((attempt) => attempt.cause.message))].join(" ")

/** No NameServer answered. */
export class NameServerUnavailableError extends Schema.TaggedError<NameServerUnavailableError>()(
  "NameServerUnavailableError",
  { attempts: Attempts },
) {
  override get message(): string {
    return `No NameServer answered; check the nameServers option. ${listAttempts(this.attempts)}`
  }
}

/** A NameServer answered, and the topic is neither there nor creatable. */
export class TopicNotFoundError extends Schema.TaggedError<TopicNotFoundError>()("TopicNotFoundError", {
  topic: Schema.String,
}) {
  override get message(): string {
    const advice = this.topic.startsWith("%DLQ%")
      ? "It appears with the group's first dead letter."
      : "Check the name and the namespace, or create it."
    return `The topic ${this.topic} does not exist on any running broker. ${advice}`
  }
}

/** What to do about a broker that the NameServer lists and this client cannot reach. */
const advertisedAddressAdvice =
  "If the broker is up but advertises an address that is private, set its brokerIP1 or this client's mapAddress."

/** A send ran out of tries or time. */
export class SendError extends Schema.TaggedError<SendError>()("SendError", {
  topic: Schema.String,
  /** Empty for a message that failed while it waited for room in the async buffer. */
  messageId: Schema.String,
  reason: Schema.String,
  attempts: Attempts,
  /** False only when no broker can have the message, so that sending it again makes no duplicate. */
  mayBeStored: Schema.Boolean,
}) {
  override get message(): string {
    const outcome = this.mayBeStored
      ? "It may have been stored, so sending it again can make a duplicate."
      : "It was not stored, and is safe to send again."
    const unreached = this.attempts.some(({ cause: error }) => "notSent" in error && error.notSent)
    const advice = unreached ? advertisedAddressAdvice : ""
    return `Could not send to ${this.topic}: ${this.reason}. ${outcome} ${listAttempts(this.attempts)} ${advice}`.trim()
  }
}

/** The broker has the message, but has not flushed or replicated it as it is set to. */
export class NotDurableError extends Schema.TaggedError<NotDurableError>()("NotDurableError", {
  status: Schema.Literals(["FlushDiskTimeout", "FlushSlaveTimeout", "SlaveNotAvailable"]),
  result: SendResultSchema,
}) {
  override get message(): string {
    return `${this.result.queue.brokerName} stored the message but reports ${this.status}, so a crash could lose it. Sending it again can make a duplicate. To accept this, set the producer's notDurable option.`
  }
}

/** This broker would ignore or refuse what was asked. */
export class UnsupportedFeatureError extends Schema.TaggedError<UnsupportedFeatureError>()("UnsupportedFeatureError", {
  feature: Schema.String,
  address: Schema.String,
  advice: Schema.String,
}) {
  override get message(): string {
    return `The broker at ${this.address} does not support ${this.feature}. ${this.advice}`
  }
}
