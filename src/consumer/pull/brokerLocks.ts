import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Result from "effect/Result"
import * as Stream from "effect/Stream"
import { masterOf } from "../../cluster/masterOf.ts"
import type { OffsetError } from "../../cluster/offsets.ts"
import { RouteCache } from "../../cluster/RouteCache.ts"
import * as Wakeup from "../../runtime/wakeup.ts"
import type { Alarm } from "../../runtime/background.ts"
import { ClientConfig } from "../../model/ClientConfig.ts"
import { type MessageQueue, queueKey } from "../../model/Message.ts"
import type { Input, Request } from "../../protocol/Request.ts"
import { LockQueues, UnlockQueues } from "../../protocol/requests/locks.ts"
import { makeCall } from "../../remoting/call.ts"
import { RemotingClient } from "../../remoting/RemotingClient.ts"
import { pauseAfter } from "../../runtime/backoff.ts"
import type { Member } from "../handling/delivery.ts"

export interface LeaseListener {
  readonly onHeld: () => void
  /** Another member may have had the queue since. */
  readonly onLost: () => void
}

/** A standing request for one queue's lock. */
export interface Lease {
  /** Whether a handler may start now. */
  readonly isHeld: () => boolean
  readonly granted: Effect.Effect<void>
  /** In epoch milliseconds, or 0. */
  readonly renewedAt: () => number
  /** Stops renewing. Without `unlock` the lock is left to expire. */
  readonly release: (unlock: boolean) => Effect.Effect<void>
}

export type Hold = (queue: MessageQueue, listener: LeaseListener) => Lease

// A broker keeps a lock for 60 seconds.
const trustMillis = 30_000
const renewMillis = 10_000
const overdueMillis = 120_000

interface Claim {
  readonly queue: MessageQueue
  readonly listener: LeaseListener
  readonly granted: Latch.Latch
  /** Undefined while we do not have it. */
  trustedUntil: number | undefined
  wantedSince: number
  /** The connection has closed since, and a broker that restarts forgets its locks. */
  doubted: boolean
}

/** One broker's locks. A single fiber makes all its requests, so that a renewal cannot overtake an unlock. */
interface BrokerLocks {
  readonly brokerName: string
  readonly claims: Set<Claim>
  readonly leaving: Array<{ readonly queue: MessageQueue; readonly done: Deferred.Deferred<void> }>
  readonly wakeup: Wakeup.Wakeup
  /** Rung only for an unlock, which closing waits on. */
  readonly departure: Wakeup.Wakeup
  readonly expiry: Alarm
  address: string | undefined
}

export const make = Effect.fnUntraced(function* ({
  background,
  problems,
  settings,
  wireGroup: consumerGroup,
}: Member): Effect.fn.Return<Hold, never, ClientConfig | RemotingClient | RouteCache> {
  const { clientId } = yield* ClientConfig
  const remoting = yield* RemotingClient
  const routes = yield* RouteCache
  const call = yield* makeCall
  const desks = new Map<string, BrokerLocks>()

  const ask = <Out>(
    desk: BrokerLocks,
    request: Request<Input<typeof LockQueues>, Out>,
    mqSet: ReadonlyArray<MessageQueue>,
  ): Effect.Effect<Out, OffsetError> =>
    Effect.flatMap(masterOf(routes.peek(mqSet[0]?.topic ?? ""), desk.brokerName), (address) =>
      call((desk.address = address), request, { body: { clientId, consumerGroup, mqSet } }),
    )

  const lose = (claim: Claim): void => {
    if (claim.trustedUntil === undefined) return
    claim.trustedUntil = undefined
    claim.wantedSince = background.now()
    claim.granted.closeUnsafe()
    claim.listener.onLost()
  }

  const expire = (desk: BrokerLocks): void => {
    for (const claim of desk.claims) {
      if (claim.trustedUntil === undefined) continue
      if (background.now() >= claim.trustedUntil) lose(claim)
      else desk.expiry.setFor(claim.trustedUntil)
    }
  }

  /** Gives the claims that were refused. */
  const renew = Effect.fnUntraced(function* (desk: BrokerLocks) {
    const claims = [...desk.claims]
    if (claims.length === 0) return []
    const askedAt = background.now()
    const { body } = yield* ask(
      desk,
      LockQueues,
      claims.map(({ queue }) => queue),
    )
    const granted = new Set(body.lockOKMQSet.map(queueKey))
    expire(desk)
    desk.expiry.setFor(askedAt + trustMillis)
    return claims.filter((claim) => {
      if (!desk.claims.has(claim)) return false
      if (!granted.has(queueKey(claim.queue))) {
        lose(claim)
        return true
      }
      claim.trustedUntil = askedAt + trustMillis
      claim.doubted = false
      claim.granted.openUnsafe()
      claim.listener.onHeld()
      return false
    })
  })

  const unlock = Effect.fnUntraced(function* (desk: BrokerLocks) {
    const leaving = desk.leaving.splice(0)
    if (leaving.length === 0) return
    const request = ask(
      desk,
      UnlockQueues,
      leaving.map(({ queue }) => queue),
    )
    yield* Effect.ignore(Effect.retry(request, { times: 1 }))
    for (const { done } of leaving) yield* Deferred.succeed(done, undefined)
  })

  const serve = Effect.fnUntraced(function* (desk: BrokerLocks) {
    const failing = problems.failing("lock queues on", desk.brokerName)
    const overdue = problems.flag("ConsumeFailing", `locks of group ${settings.group} on ${desk.brokerName}`)
    let refusals = 0
    let pause = renewMillis
    while (true) {
      yield* desk.wakeup.wait(pause)
      yield* unlock(desk)
      const refused = yield* Effect.result(renew(desk))
      if (Result.isFailure(refused)) {
        // The failure may be a closed connection, which rings the usual wakeup and would leave no pause.
        yield* desk.departure.wait(failing.failed(refused.failure))
        desk.wakeup.ring()
        continue
      }
      failing.succeeded()
      // Nobody is told of an unlock, so a refused member has to ask again.
      refusals = refused.success.length > 0 ? refusals + 1 : 0
      pause = refusals > 0 ? pauseAfter(refusals - 1) : renewMillis
      if (!refused.success.some((claim) => background.now() - claim.wantedSince > overdueMillis)) overdue.lower()
      else {
        overdue.raise(
          `Another member of group ${settings.group} has kept one of our queues on ${desk.brokerName} locked for minutes. Look for a stuck handler there, or a different allocation.`,
        )
      }
    }
  })

  const deskOf = (brokerName: string): BrokerLocks => {
    const known = desks.get(brokerName)
    if (known !== undefined) return known
    const expiry = background.alarm(() => expire(desk))
    const desk: BrokerLocks = {
      brokerName,
      claims: new Set(),
      leaving: [],
      wakeup: Wakeup.make(),
      departure: Wakeup.make(),
      expiry,
      address: undefined,
    }
    desks.set(brokerName, desk)
    background.fork(serve(desk))
    return desk
  }

  background.fork(
    Stream.runForEach(remoting.connections, ({ _tag, address }) =>
      Effect.sync(() => {
        for (const desk of desks.values()) {
          if (_tag !== "Closed" || desk.address !== address) continue
          for (const claim of desk.claims) claim.doubted = true
          desk.wakeup.ring()
        }
      }),
    ),
  )

  return (queue, listener) => {
    const desk = deskOf(queue.brokerName)
    const granted = Latch.makeUnsafe(false)
    const claim: Claim = {
      queue,
      listener,
      granted,
      trustedUntil: undefined,
      wantedSince: background.now(),
      doubted: false,
    }
    desk.claims.add(claim)
    // Soon, so that the queues of one assignment share a request.
    background.soon(desk.wakeup.ring)
    return {
      isHeld: () => !claim.doubted && claim.trustedUntil !== undefined && background.now() < claim.trustedUntil,
      granted: granted.await,
      renewedAt: () =>
        claim.trustedUntil === undefined
          ? 0
          : Math.round(background.epochMillis() - background.now() + claim.trustedUntil - trustMillis),
      release: (shouldUnlock) =>
        Effect.suspend(() => {
          desk.claims.delete(claim)
          if (!shouldUnlock) return Effect.void
          const done = Deferred.makeUnsafe<void>()
          desk.leaving.push({ queue, done })
          background.soon(desk.departure.ring)
          background.soon(desk.wakeup.ring)
          return Deferred.await(done)
        }),
    }
  }
})
