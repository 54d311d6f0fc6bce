import * as Effect from "effect/Effect"
import { RouteCache } from "../../cluster/RouteCache.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import type { CallError } from "../../model/errors.ts"
import { isQueueGone } from "../../protocol/SendRefusal.ts"
import { probe, RemotingClient } from "../../remoting/RemotingClient.ts"
import { Supervisor } from "../../runtime/supervisor.ts"
import { Settings } from "../options.ts"
import { QueueSelector, type SendReport } from "../QueueSelector.ts"
import { isRetryable } from "../SendPolicy.ts"
import type { Target } from "./publishRoute.ts"

/** Hears how each request went, with no error for one that was stored. */
export type BrokerProbe = (target: Target, latency: number, error?: CallError) => void

const probePause = "1 second"
// After this many, a real message tests the broker. If it fails, the probes start again.
const maxProbes = 120

/** Tells the QueueSelector how brokers are doing, and probes a silent one so that no message has to. */
export const make = Effect.gen(function* () {
  const { requestTimeout } = yield* ClientConfig
  const { retryCodes } = yield* Settings
  const { background, guard, makeLoops } = yield* Supervisor
  const remoting = yield* RemotingClient
  const routes = yield* RouteCache
  const selector = yield* QueueSelector
  const probes = yield* makeLoops("the probing of a broker")
  const report = guard("QueueSelector", (sent: SendReport) => selector.report(sent))

  const probeUntilBack = Effect.fnUntraced(function* ({ address, queue }: Target) {
    for (let count = 0; count < maxProbes; count++) {
      yield* Effect.sleep(probePause)
      // It may come back on another address.
      const current = routes.peek(queue.topic)?.brokers.get(queue.brokerName)?.master ?? address
      const started = background.now()
      const answered = yield* Effect.isSuccess(remoting.invoke(current, probe, { timeout: requestTimeout }))
      report({ queue, latency: background.now() - started, outcome: answered ? "Reachable" : "Unreachable" })
      if (answered) return
    }
  })

  const reportTry: BrokerProbe = (target, latency, error) => {
    const { address, queue } = target
    if (error === undefined) return report({ queue, latency, outcome: "Stored" })
    if (!isRetryable(error, retryCodes)) return
    if (isQueueGone(error)) return void background.fork(Effect.ignore(routes.refresh(queue.topic)))
    routes.suspect(address)
    report({ queue, latency, outcome: error._tag === "BrokerError" ? "Refused" : "Unreachable" })
    if (error._tag !== "BrokerError" && !probes.has(queue.brokerName))
      probes.run(queue.brokerName, probeUntilBack(target))
  }
  return reportTry
})
