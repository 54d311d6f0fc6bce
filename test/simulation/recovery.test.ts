import { Context, Effect, Random } from "effect"
import { expect, it } from "vitest"
import type { ProducerService } from "../../src/index.ts"
import { FakeCluster } from "../../src/testing/index.ts"
import { makeDice } from "./Dice.ts"
import { makeFleet } from "./Fleet.ts"
import { Loop } from "./Loop.ts"
import { openMember } from "./member.ts"
import { makeProbes } from "./Probes.ts"
import { openProducer } from "./producer.ts"
import { makeWatch, makeWorkload, type Process, topic } from "./Workload.ts"

const group = { name: "clustered", delivery: "cluster", ordered: false } as const
const habits = { style: "single", failing: 0, millis: () => 0, options: {} } as const

/** How long a member and a producer take to resume after all their traffic was swallowed for this long. */
const recoveryAfter = (millis: number) => {
  const loop = new Loop()
  const probes = makeProbes([group], [{ topic, brokerName: "broker-a", queueId: 0 }], () => loop.now)
  const trial = Effect.gen(function* () {
    const cluster = yield* FakeCluster.make({ topics: { [topic]: { queues: 1 } } })
    const fleet = makeFleet(cluster, loop, makeWorkload(makeDice(yield* Random.Random), probes.hear), () => 1)
    const producers: Array<[Process, ProducerService]> = []
    const { health, wire } = yield* fleet.launch({
      name: "application",
      start: (process) =>
        openMember(process, group, habits).pipe(
          Effect.andThen(openProducer(process)),
          Effect.map((producer) => producers.push([process, producer])),
        ),
    })
    yield* health
    yield* probes.measure(producers)
    const heals = Object.values(cluster.addresses).map((address) => wire.swallow(address))
    yield* Effect.sleep(millis)
    for (const heal of heals) heal()
    return yield* Effect.tap(probes.measure(producers), fleet.close)
  })
  const context = Context.merge(loop.context, makeWatch(() => {}).context)
  const fiber = Effect.runForkWith(context)(Random.withSeed(Effect.scoped(trial), millis))
  loop.run(() => fiber.pollUnsafe() !== undefined, 600_000)
  return Math.max(...Object.values(Effect.runSync(fiber.pollUnsafe()!)))
}

it("resumes within 5 seconds of a lost path's return, whenever that comes", () => {
  const lengths = Array.from({ length: 24 }, (_, index) => 500 * (index + 1) + 70)
  expect(Math.max(...lengths.map(recoveryAfter))).toBeLessThan(5000)
})
