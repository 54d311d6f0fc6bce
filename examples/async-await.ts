/** The client in a program that is otherwise plain async/await. */
import { Effect, Layer, ManagedRuntime } from "effect"
import { Consumer, Producer, RocketMQ, Subscription } from "effect-rocketmq"
import { EventEmitter, once } from "node:events"
import { setTimeout } from "node:timers/promises"

const mailer = new EventEmitter()

// A rejection has the message retried.
const sendWelcome = async (user: string): Promise<void> => {
  await setTimeout(10)
  mailer.emit("sent", user)
}

const runtime = ManagedRuntime.make(
  Consumer.layer(
    { group: "mailer" },
    Subscription.make("signups", ({ text }) => Effect.tryPromise(() => sendWelcome(text))),
  ).pipe(Layer.provideMerge(Producer.layer({ group: "web" })), Layer.provide(RocketMQ.layerConfig)),
)

try {
  const sent = once(mailer, "sent")
  const { messageId } = await runtime.runPromise(
    Producer.use((producer) => producer.send({ topic: "signups", body: "user-7" })),
  )
  console.log(`stored ${messageId}, and welcomed ${(await sent).join()}`)
} finally {
  await runtime.dispose()
}
