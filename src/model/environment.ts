import * as Config from "effect/Config"
import * as ConfigProvider from "effect/ConfigProvider"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Redacted from "effect/Redacted"
import * as Schema from "effect/Schema"
import { readFile } from "node:fs/promises"
import type { ClientOptions, Credentials, TlsOptions } from "./ClientConfig.ts"
import { InvalidConfigError } from "./errors.ts"
import { invalid } from "./options.ts"
import { quote } from "./text.ts"

type Read<A> = Effect.Effect<A | undefined, InvalidConfigError>

/** Trimmed, and undefined when it is unset or blank. */
const text = (name: string): Read<string> =>
  Effect.mapBoth(Config.option(Config.String(name)), {
    onSuccess: (value) => Option.getOrElse(value, () => "").trim() || undefined,
    onFailure: (cause) => new InvalidConfigError({ field: name, reason: "it cannot be read", cause }),
  })

// A key or a token in the wrong variable.
const mayBeSecret = (value: string): boolean => /-----|[\w+/=-]{24}/.test(value)

/** Parses a variable with one of `Config`'s own parsers, after `tidy` has put it into the form that the parser takes. */
const parsed =
  <A>(expected: string, config: Config.Config<A>, tidy: (value: string) => string = (value) => value) =>
  (name: string): Read<A> =>
    Effect.flatMap(text(name), (value) =>
      value === undefined
        ? Effect.undefined
        : Effect.catch(config.parse(ConfigProvider.fromEnv({ env: { VALUE: tidy(value) } })), () =>
            invalid(name, `${mayBeSecret(value) ? "its value" : quote(value)} is not ${expected}`),
          ),
    )

const flag = parsed("true or false", Config.Boolean("VALUE"), (value) => value.toLowerCase())

const count = parsed("a whole number", Config.schema(Schema.Natural, "VALUE"))

// A bare number is refused: Java's settings are in milliseconds and most others in seconds.
const duration = parsed(`a duration with its unit, such as "3s" or "500 millis"`, Config.Duration("VALUE"), (value) =>
  value
    .toLowerCase()
    .replace(/(?<=\d)\s*(ms|millis(econds?)?)$/, " millis")
    .replace(/(?<=\d)\s*(s|secs?|seconds?)$/, " seconds")
    .replace(/(?<=\d)\s*(m|mins?|minutes?)$/, " minutes")
    .replace(/^infinity$/, "Infinity"),
)

const AddressPair = Schema.String.check(Schema.isPattern(/^[^=]+:\d+=[^=]+:\d+$/))

const addressMap = parsed(
  "a list such as 10.0.0.5:10911=127.0.0.1:10911",
  Config.map(Config.Array(AddressPair, "VALUE"), (pairs): Record<string, string> =>
    Object.fromEntries(pairs.map((pair) => pair.split("=") as [string, string])),
  ),
  (value) => (value.replace(/\s*=\s*/g, "=").match(/[^;,\s]+/g) ?? []).join(","),
)

const file = (name: string): Read<string> =>
  Effect.flatMap(text(name), (path) =>
    path === undefined
      ? Effect.undefined
      : Effect.tryPromise({
          try: () => readFile(path, "utf8"),
          // Node's error quotes the path, which may be the key itself.
          catch: (cause) => {
            const code = Predicate.hasProperty(cause, "code") ? String(cause.code) : "it cannot be read"
            const reason = `${code}. Set it to the path of a PEM file that this process can read, not to the file's text`
            return new InvalidConfigError({ field: name, reason })
          },
        }),
  )

const redacted = (read: Read<string>): Read<Redacted.Redacted> =>
  Effect.map(read, (value) => (value === undefined ? undefined : Redacted.make(value)))

const credentials: Read<Credentials> = Effect.gen(function* () {
  const accessKey = yield* text("ROCKETMQ_ACCESS_KEY")
  const secretKey = yield* redacted(text("ROCKETMQ_SECRET_KEY"))
  const securityToken = yield* redacted(text("ROCKETMQ_SECURITY_TOKEN"))
  if (accessKey !== undefined && secretKey !== undefined) return { accessKey, secretKey, securityToken }
  if ((accessKey ?? secretKey ?? securityToken) === undefined) return undefined
  const missing = accessKey === undefined ? "ROCKETMQ_ACCESS_KEY" : "ROCKETMQ_SECRET_KEY"
  return yield* invalid(missing, "it is not set, and credentials need both the access key and the secret key")
})

const tls: Read<TlsOptions> = Effect.gen(function* () {
  const enabled = yield* flag("ROCKETMQ_TLS")
  if (enabled === false) return undefined
  const options = yield* Effect.all({
    ca: file("ROCKETMQ_TLS_CA_FILE"),
    cert: file("ROCKETMQ_TLS_CERT_FILE"),
    key: redacted(file("ROCKETMQ_TLS_KEY_FILE")),
    passphrase: redacted(text("ROCKETMQ_TLS_KEY_PASSPHRASE")),
    serverName: text("ROCKETMQ_TLS_SERVER_NAME"),
    verify: flag("ROCKETMQ_TLS_VERIFY"),
  })
  // Whoever sets any of these does not mean to connect in the clear.
  return enabled || Object.values(options).some((value) => value !== undefined) ? options : undefined
})

const nameServers: Effect.Effect<ClientOptions["nameServers"], InvalidConfigError> = Effect.gen(function* () {
  const list = (yield* text("ROCKETMQ_NAMESRV_ADDR")) ?? (yield* text("NAMESRV_ADDR"))
  if (list !== undefined) return list
  const url = yield* text("ROCKETMQ_NAMESRV_URL")
  return url === undefined
    ? yield* invalid("ROCKETMQ_NAMESRV_ADDR", "it is not set; give it as 127.0.0.1:9876")
    : { url }
})

/** The client's plain options, read through Effect's Config: by default, from the environment. */
export const optionsFromConfig: Effect.Effect<ClientOptions, InvalidConfigError> = Effect.all({
  nameServers,
  credentials,
  tls,
  namespace: text("ROCKETMQ_NAMESPACE"),
  namespaceV2: text("ROCKETMQ_NAMESPACE_V2"),
  mapAddress: addressMap("ROCKETMQ_MAP_ADDRESS"),
  instanceName: text("ROCKETMQ_INSTANCE_NAME"),
  unitName: text("ROCKETMQ_UNIT_NAME"),
  vipChannel: flag("ROCKETMQ_VIP_CHANNEL"),
  maxMessageSize: count("ROCKETMQ_MAX_MESSAGE_SIZE"),
  messageTrace: Effect.zipWith(flag("ROCKETMQ_MESSAGE_TRACE"), text("ROCKETMQ_MESSAGE_TRACE_TOPIC"), (enabled, topic) =>
    enabled !== false && topic !== undefined ? { topic } : enabled,
  ),
  requestTimeout: duration("ROCKETMQ_REQUEST_TIMEOUT"),
  silenceTimeout: duration("ROCKETMQ_SILENCE_TIMEOUT"),
  shutdownTimeout: duration("ROCKETMQ_SHUTDOWN_TIMEOUT"),
  routeRefreshInterval: duration("ROCKETMQ_ROUTE_REFRESH_INTERVAL"),
  heartbeatInterval: duration("ROCKETMQ_HEARTBEAT_INTERVAL"),
})
