// A consumer for a test to kill. It prints each body once its work is done. Arguments: NameServer, group, topic.
import { Effect, Layer } from "effect"
import { writeSync } from "node:fs"
import { Consumer, RocketMQ, Subscription } from "../../../src/index.ts"

const [nameServers = "", group = "", topic = ""] = process.argv.slice(2)
// Some take so long that many later ones overtake them.
const work = (body: string) => Effect.sleep(Number(body) % 500 === 499 ? "1 minute" : Number(body) % 20)

await Consumer.layer(
  { group },
  Subscription.make(topic, ({ text }) => Effect.map(work(text), () => writeSync(1, `got ${text}\n`))),
).pipe(Layer.provide(RocketMQ.layer({ nameServers })), Layer.launch, Effect.runPromise)
