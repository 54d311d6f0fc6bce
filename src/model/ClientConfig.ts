import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Random from "effect/Random"
import * as Redacted from "effect/Redacted"
import { hostname } from "node:os"
import { parseNameServers } from "./address.ts"
import type { Command } from "./Command.ts"
import { type InvalidConfigError, type RemotingError } from "./errors.ts"
import { integerOption, invalid, millisOption } from "./options.ts"

/** An ACL 1.0 account on RocketMQ 4, or an ACL 2.0 user name and password on RocketMQ 5. */
export interface Credentials {
  readonly accessKey: string
  readonly secretKey: Redacted.Redacted
  readonly securityToken?: Redacted.Redacted | undefined
}

/** TLS settings. Certificates and keys are PEM text. */
export interface TlsOptions {
  /** The authorities to trust, in place of the system's. */
  readonly ca?: string | undefined
  readonly cert?: string | undefined
  readonly key?: Redacted.Redacted | undefined
  /** The name that certificates must carry. Default: the host that is dialled. */
  readonly serverName?: string | undefined
  /** `false` accepts any certificate, and so any impostor. */
  readonly verify?: boolean | undefined
}

/** Runs round every request, before it is signed. For a one-way request, `next` gives an empty success. */
export type RequestHook = (
  address: string,
  command: Command,
  next: (command: Command) => Effect.Effect<Command, RemotingError>,
) => Effect.Effect<Command, RemotingError>

/** The options of `RocketMQ.layer`. */
export interface ClientOptions {
  /** Addresses, as an array or split on `;` or `,`; or a URL that serves such a list, read again every 2 minutes. */
  readonly nameServers: string | ReadonlyArray<string> | { readonly url: string }
  /** Prefixes every topic and group on the wire. Default: that of an `MQ_INST_` endpoint, or none. */
  readonly namespace?: string | undefined
  /** RocketMQ 5's newer kind of namespace, which travels beside names instead of in them. */
  readonly namespaceV2?: string | undefined
  /** An Effect runs for every request, so that credentials can rotate. */
  readonly credentials?: Credentials | Effect.Effect<Credentials, unknown> | undefined
  readonly tls?: boolean | TlsOptions | undefined
  /** Turns an address that a broker advertises into one that this client can reach. */
  readonly mapAddress?: Readonly<Record<string, string>> | ((advertised: string) => string) | undefined
  /** The readable part of the client id. Default: the process id. */
  readonly instanceName?: string | undefined
  /** Ends the client id, for deployments that are split into units. */
  readonly unitName?: string | undefined
  /** Sends to each broker's VIP port, 2 below its own. Default: false. */
  readonly vipChannel?: boolean | undefined
  /** The largest body, before compression. Default: 4 MiB, as on a stock broker. */
  readonly maxMessageSize?: number | undefined
  /** Records sends and deliveries in RocketMQ's own trace topic, or in the one named. Default: false. */
  readonly messageTrace?: boolean | { readonly topic: string } | undefined
  readonly requestHook?: RequestHook | undefined
  /** For connecting, and for requests other than sends and long polls. Default: 3 seconds. */
  readonly requestTimeout?: Duration.Input | undefined
  /** A connection that owes a reply and stays silent this long, even to a probe, is replaced. Default: 3.5 seconds. */
  readonly silenceTimeout?: Duration.Input | undefined
  /** How long closing waits for accepted sends, and for running handlers. Default: 20 seconds. */
  readonly shutdownTimeout?: Duration.Input | undefined
  /** Default: 30 seconds. */
  readonly routeRefreshInterval?: Duration.Input | undefined
  /** Default: 30 seconds. */
  readonly heartbeatInterval?: Duration.Input | undefined
}

/** Checked options, with durations in milliseconds. */
export interface ClientSettings {
  readonly clientId: string
  readonly nameServers: ReadonlyArray<string> | URL
  /** Empty when there is none. */
  readonly namespace: string
  readonly namespaceV2: string
  readonly credentials: ClientOptions["credentials"]
  readonly tls: TlsOptions | undefined
  readonly mapAddress: (advertised: string) => string
  readonly vipChannel: boolean
  readonly maxMessageSize: number
  readonly traceTopic: string | undefined
  readonly requestHook: RequestHook | undefined
  readonly requestTimeout: number
  readonly silenceTimeout: number
  readonly shutdownTimeout: number
  readonly routeRefreshInterval: number
  readonly heartbeatInterval: number
}

const word = (field: string, input: string | undefined, pattern: RegExp): Effect.Effect<string, InvalidConfigError> => {
  const value = input?.trim() ?? ""
  return pattern.test(value)
    ? Effect.succeed(value)
    : invalid(field, `${JSON.stringify(value)} must be up to 100 letters, digits, _ and -`)
}

const checkNameServers = (
  input: ClientOptions["nameServers"] | undefined,
): Effect.Effect<ClientSettings["nameServers"], InvalidConfigError> => {
  if (typeof input !== "object" || !("url" in input)) return parseNameServers(input ?? "")
  const url = URL.parse(input.url)
  return url !== null && /^https?:$/.test(url.protocol) && url.username === "" && url.password === ""
    ? Effect.succeed(url)
    : invalid("nameServers.url", "it must be an http or https URL with no user name or password")
}

const checkCredentials = (
  input: ClientOptions["credentials"],
): Effect.Effect<ClientSettings["credentials"], InvalidConfigError> => {
  if (input === undefined || Effect.isEffect(input)) return Effect.succeed(input)
  if (!input.accessKey) return invalid("credentials.accessKey", "it is empty")
  if (!Redacted.isRedacted(input.secretKey) || Redacted.value(input.secretKey) === "") {
    return invalid("credentials.secretKey", "it must be a Redacted string that is not empty")
  }
  return Effect.succeed(input)
}

// Node ignores an authority that it cannot read, and the failure would then blame the server's certificate.
const checkTls = (input: ClientOptions["tls"]): Effect.Effect<ClientSettings["tls"], InvalidConfigError> => {
  if (!input) return Effect.undefined
  const tls = input === true ? {} : input
  if ((tls.cert === undefined) !== (tls.key === undefined)) return invalid("tls", "cert and key go together")
  if (tls.key !== undefined && !Redacted.isRedacted(tls.key)) return invalid("tls.key", "it must be Redacted")
  const pems = { ca: tls.ca, cert: tls.cert, key: tls.key && Redacted.value(tls.key) }
  const [field] = Object.entries(pems).find(([, pem]) => pem !== undefined && !pem.includes("-----BEGIN ")) ?? []
  return field === undefined
    ? Effect.succeed(tls)
    : invalid(`tls.${field}`, "it must be PEM text, which has a -----BEGIN line, and not a file's name")
}

const toAddressMap = (table: Readonly<Record<string, string>> = {}): ClientSettings["mapAddress"] => {
  const addresses = new Map(Object.entries(table))
  return (advertised) => addresses.get(advertised) ?? advertised
}

const instanceEndpoint = /^(MQ_INST_\w+_\w+)\./
// Leaves room for a header and properties in the 16 MiB frame.
const largestMessageSize = 15 * 1024 * 1024

const make = Effect.fnUntraced(function* (
  options: ClientOptions,
): Effect.fn.Return<ClientSettings, InvalidConfigError> {
  const nameServers = yield* checkNameServers(options.nameServers)
  const endpointNamespace = nameServers instanceof URL ? undefined : instanceEndpoint.exec(nameServers[0] ?? "")?.[1]
  const instance = yield* word("instanceName", options.instanceName, /^[\w.-]{0,100}$/)
  const unit = yield* word("unitName", options.unitName, /^[\w.-]{0,100}$/)
  // Containers can share a host name and a pid, and two members with one id leave queues unread.
  const unique = (yield* Random.nextIntBetween(0, 2 ** 48)).toString(36)
  const { mapAddress, messageTrace } = options
  const traceTopic = typeof messageTrace === "object" ? messageTrace.topic : "RMQ_SYS_TRACE_TOPIC"
  return {
    clientId: `${hostname()}@${instance || process.pid}#${unique}${unit && `@${unit}`}`,
    nameServers,
    namespace: (yield* word("namespace", options.namespace, /^[\w|-]{0,100}$/)) || (endpointNamespace ?? ""),
    namespaceV2: yield* word("namespaceV2", options.namespaceV2, /^[\w|-]{0,100}$/),
    credentials: yield* checkCredentials(options.credentials),
    tls: yield* checkTls(options.tls),
    mapAddress: typeof mapAddress === "function" ? mapAddress : toAddressMap(mapAddress),
    vipChannel: options.vipChannel ?? false,
    maxMessageSize: yield* integerOption("maxMessageSize", options.maxMessageSize ?? 4 << 20, 1, largestMessageSize),
    traceTopic: messageTrace ? yield* word("messageTrace.topic", traceTopic, /^[\w%|-]{1,100}$/) : undefined,
    requestHook: options.requestHook,
    requestTimeout: yield* millisOption("requestTimeout", options.requestTimeout ?? "3 seconds"),
    silenceTimeout: yield* millisOption("silenceTimeout", options.silenceTimeout ?? 3500),
    shutdownTimeout: yield* millisOption("shutdownTimeout", options.shutdownTimeout ?? "20 seconds"),
    routeRefreshInterval: yield* millisOption("routeRefreshInterval", options.routeRefreshInterval ?? "30 seconds"),
    heartbeatInterval: yield* millisOption("heartbeatInterval", options.heartbeatInterval ?? "30 seconds"),
  }
})

/** Checked options, and a client id that no other client has. */
export class ClientConfig extends Context.Service<ClientConfig, ClientSettings>()("effect-rocketmq/ClientConfig") {
  /** Checks the options. */
  static readonly layer = (options: ClientOptions): Layer.Layer<ClientConfig, InvalidConfigError> =>
    Layer.effect(ClientConfig, make(options))
}
