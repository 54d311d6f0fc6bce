/** Stores a half message for each argument after the group and topic, and is killed before it ends any. */
import { Effect } from "effect"
import { Producer, RocketMQ, Transaction } from "effect-rocketmq"

const [group = "", topic = "", ...bodies] = process.argv.slice(2)
let halves = 0
const dieOnceAllAreStored = Effect.suspend(() => {
  if (++halves === bodies.length) process.kill(process.pid, "SIGKILL")
  return Effect.never
})

await Effect.gen(function* () {
  const transactions = [Transaction.check(topic, () => Effect.succeed("unknown"))]
  const producer = yield* Producer.make({ group, transactions, timeout: "5 seconds", transactionTimeout: "2 seconds" })
  yield* Effect.forEach(bodies, (body) => producer.transaction({ topic, body }, dieOnceAllAreStored), {
    concurrency: "unbounded",
  })
}).pipe(Effect.scoped, Effect.provide(RocketMQ.layerConfig), Effect.runPromise)
