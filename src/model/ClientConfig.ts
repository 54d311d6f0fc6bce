import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Random from "effect/Random"
import * as Redacted from "effect/Redacted"
import * as Schema from "effect/Schema"
import { hostname } from "node:os"
import { parseNameServers } from "./address.ts"
import type { Command } from "./Command.ts"
import { type InvalidConfigError, type RemotingError } from "./errors.ts"
import * as Opt from "./options.ts"

/** An ACL 1.0 account on RocketMQ 4, or an ACL 2.0 user name and password on RocketMQ 5. */
export interface Credentials {
  readonly accessKey: string
  readonly secretKey: Redacted.Redacted
  readonly securityToken?: Redacted.Redacted | undefined
}

/** TLS settings. Certificates and keys are PEM text. */
export interface TlsOptions {
  /** The authorities to trust, in place of the system's. */
  readonly ca?: string | ReadonlyArray<string> | undefined
  readonly cert?: string | undefined
  readonly key?: Redacted.Redacted | undefined
  /** For a `key` that is encrypted. */
  readonly passphrase?: Redacted.Redacted | undefined
  /** The name that certificates must carry. Default: the host that it connects to. */
  readonly serverName?: string | undefined
  /** `false` accepts any certificate, and so any impostor. */
  readonly verify?: boolean | undefined
}

/** Runs around every request, before it is signed. For a one-way request, `next` gives an empty success. */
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

const word = (pattern: RegExp): Opt.Of<string> =>
  Opt.map(
    Opt.value<string>(
      "up to 100 letters, digits, _ and -",
      (input) => typeof input === "string" && pattern.test(input.trim()),
      true,
    ),
    (input) => input.trim(),
  )

const isListUrl = (input: unknown): boolean => {
  const url = typeof input === "string" ? URL.parse(input) : null
  return url !== null && /^https?:$/.test(url.protocol) && url.username === "" && url.password === ""
}

// Node ignores an authority that it cannot read, and the failure would then blame the server's certificate.
const isPem = (input: unknown): boolean => typeof input === "string" && input.includes("-----BEGIN ")
const pemText = "PEM text, which has a -----BEGIN line, and not a file's name"
const pem = Opt.value<string>(pemText, isPem)

const Tls = Schema.Struct({
  ca: Opt.optional(Opt.either(pemText, pem, Schema.NonEmptyArray(pem))),
  cert: Opt.optional(pem),
  key: Opt.optional(
    Opt.value<Redacted.Redacted>(
      `Redacted ${pemText}`,
      (input) => Redacted.isRedacted(input) && isPem(Redacted.value(input)),
    ),
  ),
  passphrase: Opt.optional(Opt.secret),
  serverName: Opt.optional(Opt.text),
  verify: Opt.optional(Opt.boolean),
} satisfies Opt.FieldsOf<TlsOptions>)

const Account = Schema.Struct({
  accessKey: Opt.value<string>("a string that is not empty", (input) => typeof input === "string" && input !== ""),
  secretKey: Opt.secret,
  securityToken: Opt.optional(Opt.value<Redacted.Redacted>("Redacted", Redacted.isRedacted)),
} satisfies Opt.FieldsOf<Credentials>)

// Leaves room for a header and properties in the 16 MiB frame.
const largestMessageSize = 15 * 1024 * 1024

const Options = Schema.Struct({
  nameServers: Opt.either(
    `addresses such as "127.0.0.1:9876", or { url }`,
    Opt.text,
    Schema.Array(Opt.text),
    Schema.Struct({ url: Opt.value<string>("an http or https URL with no user name or password", isListUrl) }),
  ),
  namespace: Opt.orElse(word(/^[\w|-]{0,100}$/), ""),
  namespaceV2: Opt.orElse(word(/^[\w|-]{0,100}$/), ""),
  // Not null, here and for tls: a lookup that found nothing must not turn security off.
  credentials: Schema.optional(
    Opt.either(
      "{ accessKey, secretKey }, or an Effect of that",
      Opt.value<Effect.Effect<Credentials, unknown>>("", Effect.isEffect),
      Account,
    ),
  ),
  tls: Schema.optional(Opt.either("true, false or an object of TLS options", Opt.boolean, Tls)),
  mapAddress: Opt.orElse(
    Opt.either(
      "a function, or a plain object of addresses",
      Opt.callback<(address: string) => string>(),
      Opt.record(Opt.text),
    ),
    {},
  ),
  instanceName: Opt.orElse(word(/^[\w.-]{0,100}$/), ""),
  unitName: Opt.orElse(word(/^[\w.-]{0,100}$/), ""),
  vipChannel: Opt.orElse(Opt.boolean, false),
  maxMessageSize: Opt.orElse(Opt.integer(1, largestMessageSize), 4 << 20),
  messageTrace: Opt.orElse(
    Opt.either("true, false or { topic }", Opt.boolean, Schema.Struct({ topic: word(/^[\w%|-]{1,100}$/) })),
    false,
  ),
  requestHook: Opt.optional(Opt.callback<RequestHook>()),
  requestTimeout: Opt.orElse(Opt.timeout, 3000),
  silenceTimeout: Opt.orElse(Opt.timeout, 3500),
  shutdownTimeout: Opt.orElse(Opt.timeout, 20_000),
  routeRefreshInterval: Opt.orElse(Opt.interval, 30_000),
  heartbeatInterval: Opt.orElse(Opt.interval, 30_000),
} satisfies Opt.FieldsOf<ClientOptions>)

const toAddressMap = (table: Readonly<Record<string, string>>): ClientSettings["mapAddress"] => {
  const addresses = new Map(Object.entries(table))
  return (advertised) => addresses.get(advertised) ?? advertised
}

const instanceEndpoint = /^(MQ_INST_\w+_\w+)\./

const make = Effect.fnUntraced(function* (given: ClientOptions): Effect.fn.Return<ClientSettings, InvalidConfigError> {
  const { instanceName, mapAddress, messageTrace, unitName, ...options } = yield* Opt.check(Options, given)
  const listed = options.nameServers
  const nameServers =
    typeof listed === "object" && "url" in listed ? new URL(listed.url) : yield* parseNameServers(listed)
  const endpointNamespace = nameServers instanceof URL ? undefined : instanceEndpoint.exec(nameServers[0] ?? "")?.[1]
  const tls = options.tls === true ? {} : options.tls || undefined
  if ((tls?.cert === undefined) !== (tls?.key === undefined))
    return yield* Opt.invalid("tls", "cert and key go together")
  // Containers can share a host name and a pid, and two members with one id leave queues unread.
  const unique = (yield* Random.nextIntBetween(0, 2 ** 48)).toString(36)
  return {
    ...options,
    clientId: `${hostname()}@${instanceName || process.pid}#${unique}${unitName && `@${unitName}`}`,
    nameServers,
    namespace: options.namespace || (endpointNamespace ?? ""),
    credentials: options.credentials,
    tls,
    mapAddress: typeof mapAddress === "function" ? mapAddress : toAddressMap(mapAddress),
    traceTopic: messageTrace === true ? "RMQ_SYS_TRACE_TOPIC" : messageTrace ? messageTrace.topic : undefined,
    requestHook: options.requestHook,
  }
})

/** Checked options, and a client id that no other client has. */
export class ClientConfig extends Context.Service<ClientConfig, ClientSettings>()("effect-rocketmq/ClientConfig") {
  /** Checks the options. */
  static readonly layer = (options: ClientOptions): Layer.Layer<ClientConfig, InvalidConfigError> =>
    Layer.effect(ClientConfig, make(options))
}
