/** A program that uses a client over TCP and never calls `process.exit`. */
import { Deferred, Effect, Logger } from "effect"
import { Consumer, Producer, RocketMQ, Subscription } from "../src/index.ts"
import { FakeCluster } from "../src/testing/index.ts"
import { deadAddress } from "./remoting/loopback.ts"

const work = Effect.gen(function* () {
  const handled = yield* Deferred.make<string>()
  yield* Consumer.make(
    { group: "g" },
    Subscription.make("t", ({ text }) => Deferred.succeed(handled, text)),
  )
  yield* (yield* Producer.make({ group: "p" })).sendAsync({ topic: "t", body: "x" })
  return yield* Deferred.await(handled)
})

const program = Effect.gen(function* () {
  const { nameServers } = yield* (yield* FakeCluster.make({ topics: { t: {} } })).listen({ port: 0 })
  const handled = yield* Effect.provide(Effect.scoped(work), RocketMQ.layer({ nameServers, messageTrace: true }))
  const error = yield* Effect.flip(Effect.provide(Effect.void, RocketMQ.layer({ nameServers: yield* deadAddress })))
  return { handled, failedStart: error._tag }
})

const outcome = await Effect.runPromise(Effect.provide(Effect.scoped(program), Logger.layer([])))
const timers = process.getActiveResourcesInfo().filter((kind) => kind === "Timeout").length
console.log(JSON.stringify({ ...outcome, timers }))
