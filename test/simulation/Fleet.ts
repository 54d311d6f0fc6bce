import * as Clock from "effect/Clock"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as Schedule from "effect/Schedule"
import type * as Scope from "effect/Scope"
import { type HealthReport, Health, RocketMQ, Transport } from "../../src/index.ts"
import type { FakeClusterService } from "../../src/testing/index.ts"
import type { Loop } from "./Loop.ts"
import { Wire } from "./Wire.ts"
import { Process, type Workload } from "./Workload.ts"

/** What a process does. `start` runs again if it fails, as a supervisor would have it. */
export interface Role {
  readonly name: string
  /** What its members become in a deploy. */
  readonly next?: Role
  readonly start: (process: Process) => Effect.Effect<unknown, unknown, RocketMQ.Services | Scope.Scope>
}

export interface Instance {
  readonly role: Role
  readonly process: Process
  readonly wire: Wire
  readonly fiber: Fiber.Fiber<unknown, unknown>
  /** Ends once it has started. */
  readonly health: Effect.Effect<Pick<HealthReport, "problems">>
}

/** The processes of one simulated run. */
export const makeFleet = (cluster: FakeClusterService, loop: Loop, workload: Workload, latency: () => number) => {
  const all: Array<Instance> = []
  const running = new Set<Instance>()

  const launch = Effect.fnUntraced(function* (role: Role) {
    const process = new Process(`${role.name}-${all.length}`, workload)
    const wire = new Wire(loop, latency)
    const started = yield* Deferred.make<Effect.Effect<Pick<HealthReport, "problems">>>()
    const client = RocketMQ.layer(
      { nameServers: cluster.nameServers, instanceName: process.name, requestHook: process.requestHook },
      { Transport: Layer.succeed(Transport, wire.over(cluster.transport(process.name))) },
    )
    const trueClock = yield* Clock.Clock
    const millis = () => trueClock.currentTimeMillisUnsafe() + process.skew
    const clock: Clock.Clock = Object.create(trueClock, {
      currentTimeMillisUnsafe: { value: millis },
      currentTimeMillis: { value: Effect.sync(millis) },
    })
    if (workload.dice.chance(0.1)) process.skew = workload.dice.between(-600_000, 600_000)
    const fiber = yield* role
      .start(process)
      .pipe(
        Effect.andThen(Health.use(({ current }) => Deferred.succeed<Instance["health"], never>(started, current))),
        Effect.andThen(Effect.never),
        Effect.scoped,
        Effect.provide(client),
        Effect.retry(Schedule.spaced(2000)),
        Effect.provideService(Clock.Clock, clock),
        Effect.annotateLogs({ process: process.name }),
        Effect.forkDetach,
      )
    const instance: Instance = { role, process, wire, fiber, health: Effect.flatten(Deferred.await(started)) }
    all.push(instance)
    running.add(instance)
    return instance
  })

  /** Closes its scope, as on SIGTERM. */
  const stop = (instance: Instance) => {
    running.delete(instance)
    return Fiber.interrupt(instance.fiber)
  }

  const crash = (instance: Instance, silently: boolean) => {
    instance.process.record({ type: "crash", process: instance.process.name })
    instance.process.hasCrashed = true
    return Effect.andThen(instance.wire.die(silently), stop(instance))
  }

  const close = Effect.suspend(() =>
    Effect.forEach(all, (instance) => Effect.andThen(stop(instance), instance.wire.closeLost), {
      concurrency: "unbounded",
    }),
  )

  return { running, launch, stop, crash, close }
}

export type Fleet = ReturnType<typeof makeFleet>
