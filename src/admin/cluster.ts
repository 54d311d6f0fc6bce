import * as Effect from "effect/Effect"
import type { NameServerError } from "../cluster/nameServers.ts"
import type { Broker } from "../cluster/Route.ts"
import { RouteCache } from "../cluster/RouteCache.ts"
import { ClientConfig } from "../model/ClientConfig.ts"
import { isVersion5 } from "../model/Command.ts"
import type { AccessDeniedError, RemotingError } from "../model/errors.ts"
import { GetBrokerStats } from "../protocol/requests/topics.ts"
import { makeCall, refusalOf } from "../remoting/call.ts"
import { probe, RemotingClient } from "../remoting/RemotingClient.ts"
import { monotonicClock } from "../runtime/background.ts"

/** Whether one master or slave can be used from here. */
export interface BrokerCheck {
  readonly brokerName: string
  /** 0 is the master. */
  readonly brokerId: number
  readonly address: string
  /** Undefined when it did not answer. */
  readonly majorVersion: 4 | 5 | undefined
  readonly millis: number
  /** How much of the disk that holds its log is used, from 0 to 1. Undefined when it does not say. */
  readonly diskUsed: number | undefined
  readonly error: RemotingError | AccessDeniedError | undefined
}

export interface ClusterOperations {
  /** Every broker that a NameServer knows now, by name. */
  readonly brokers: Effect.Effect<ReadonlyArray<Broker>, NameServerError>
  /** Sends each master and slave a signed request that changes nothing. */
  readonly checkBrokers: Effect.Effect<ReadonlyArray<BrokerCheck>, NameServerError>
}

// RocketMQ 5 denies the probe to every account, in these words, once it has accepted the signature.
const nothingToAuthorize = /subscription is null/

export const make = Effect.gen(function* () {
  const { requestTimeout: timeout } = yield* ClientConfig
  const remoting = yield* RemotingClient
  const routes = yield* RouteCache
  const call = yield* makeCall

  const check = Effect.fnUntraced(function* (brokerName: string, brokerId: number, address: string) {
    const elapsed = yield* monotonicClock
    const verdict = yield* Effect.match(remoting.invoke(address, probe, { timeout }), {
      onFailure: (error) => ({ majorVersion: undefined, error }),
      onSuccess: (reply) => {
        const refusal = refusalOf(address, reply)
        const majorVersion = isVersion5(reply.version) ? (5 as const) : (4 as const)
        const denied = refusal._tag === "AccessDeniedError" && !nothingToAuthorize.test(reply.remark)
        return { majorVersion, error: denied ? refusal : undefined }
      },
    })
    const millis = Math.round(elapsed())
    const stats = verdict.error
      ? undefined
      : yield* Effect.orElseSucceed(call(address, GetBrokerStats, {}), () => undefined)
    const ratio = Number(stats?.body.table.commitLogDiskRatio)
    return { brokerName, brokerId, address, millis, diskUsed: ratio >= 0 ? ratio : undefined, ...verdict }
  })

  return {
    brokers: routes.cluster,
    checkBrokers: Effect.flatMap(routes.cluster, (brokers) =>
      Effect.all(
        brokers.flatMap(({ addresses, name }) => [...addresses].map(([id, address]) => check(name, id, address))),
        { concurrency: 16 },
      ),
    ),
  } satisfies ClusterOperations
})
