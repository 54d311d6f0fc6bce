import * as Command from "effect/cli/Command"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Result from "effect/Result"
import { Admin, type BrokerCheck, ClientConfig, type ClientOptions, RocketMQ, RouteCache } from "../../index.ts"
import { CommandError } from "../commandError.ts"
import { diagnose, type Diagnosis, faultsOf } from "../diagnose.ts"
import { clientOptions, report } from "../root.ts"
import { count, printable, wrap } from "../text.ts"

type Finding = { readonly check: string } & (
  | { readonly ok: true; readonly detail: string }
  | ({ readonly ok: false } & Diagnosis)
)

const listNameServers = Effect.fnUntraced(function* (options: ClientOptions) {
  const { nameServers } = yield* Effect.provide(ClientConfig, ClientConfig.layer(options))
  if (!(nameServers instanceof URL)) return nameServers
  return yield* Effect.provide(
    RouteCache.use((routes) => routes.nameServers),
    RocketMQ.layer(options),
  )
})

/** A client of this NameServer alone, so that another cannot cover for it. */
const visit = (options: ClientOptions, address: string) =>
  Admin.use(({ brokers, checkBrokers }) => {
    const isProxy = Effect.catchTag(Effect.as(brokers, false), "UnsupportedFeatureError", () => Effect.succeed(true))
    return Effect.all({ isProxy, checks: checkBrokers })
  }).pipe(
    Effect.provide(Layer.provide(Admin.layer, RocketMQ.layer({ ...options, nameServers: address })), { local: true }),
    Effect.map(Result.succeed),
    Effect.catchTag("NameServerUnavailableError", (error) =>
      error.attempts[0] === undefined ? Effect.fail(error) : Effect.succeed(Result.fail(error.attempts[0].cause)),
    ),
    Effect.map((result) => ({ address, result })),
  )

// Behind a proxy, all have its address.
const idOf = ({ address, brokerName }: BrokerCheck): string => `${brokerName} ${address}`

const examine = Effect.fnUntraced(function* (options: ClientOptions) {
  const visits = yield* Effect.forEach(yield* listNameServers(options), (address) => visit(options, address), {
    concurrency: "unbounded",
  })
  const seen = visits.flatMap(({ result }) => Result.getOrUndefined(result)?.checks ?? [])
  const brokers = [...new Map(seen.map((broker) => [idOf(broker), broker])).values()]

  const findings = visits.map(({ address, result }): Finding => {
    const check = `NameServer ${address}`
    if (Result.isFailure(result)) return { check, ok: false, ...diagnose("NameServer", result.failure, options) }
    const known = new Set(result.success.checks.map(idOf))
    if (result.success.isProxy) {
      const reach =
        known.size === 0 ? "shows no brokers, so none is checked" : `leads to ${count(known.size, "broker")}`
      return { check: `proxy ${address}`, ok: true, detail: `${reach}; disks, clocks and topics are hidden behind it` }
    }
    const missing = brokers.filter((broker) => !known.has(idOf(broker))).map((broker) => broker.brokerName)
    if (known.size > 0 && missing.length === 0)
      return { check, ok: true, detail: `knows ${count(known.size, "broker")}` }
    return {
      check,
      ok: false,
      problem: known.size === 0 ? "no broker is registered with it" : `it does not know ${missing.join(", ")}`,
      advice: "Start the brokers, and name every NameServer in their namesrvAddr. They register every 30 seconds.",
    }
  })
  for (const broker of brokers) {
    const { address, brokerId, brokerName, error, majorVersion, millis } = broker
    const check = `${brokerName}${brokerId === 0 ? "" : " (slave)"} ${address}`
    const faults = error === undefined ? faultsOf(broker, brokers) : [diagnose("broker", error, options)]
    findings.push(...faults.map((fault) => ({ check, ok: false as const, ...fault })))
    if (faults.length === 0)
      findings.push({ check, ok: true, detail: `RocketMQ ${majorVersion}, answered in ${millis} ms` })
  }
  if (findings.every(({ ok }) => ok)) {
    const unverified = typeof options.tls === "object" && options.tls.verify === false
    findings.push(
      { check: "credentials", ok: true, detail: options.credentials ? "no broker refused them" : "none are needed" },
      { check: "TLS", ok: true, detail: options.tls ? `on, certificates ${unverified ? "NOT " : ""}verified` : "off" },
    )
  }
  return findings
})

const toLines = (finding: Finding): Array<string> =>
  finding.ok
    ? [`ok    ${finding.check}: ${finding.detail}`]
    : [`FAIL  ${finding.check}: ${finding.problem}`, `      ${finding.advice}`]

// A program that reads the output finds each finding on one line.
const forOutput = (line: string): Array<string> => (process.stdout.isTTY ? wrap(line, "      ") : [printable(line)])

export const doctor = Command.make(
  "doctor",
  {},
  Effect.fnUntraced(function* () {
    const findings = yield* examine(yield* clientOptions)
    yield* report(findings, () => findings.flatMap(toLines).flatMap(forOutput))
    const failed = findings.filter(({ ok }) => !ok).length
    if (failed > 0) return yield* new CommandError({ message: `${count(failed, "check")} failed.` })
  }),
).pipe(Command.withDescription("Check each NameServer and broker, the credentials and TLS, and say what to change"))
