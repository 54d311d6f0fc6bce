/** The client in a program that is otherwise plain async/await, and that keeps a context for each request. */
import { Effect, Layer, ManagedRuntime } from "effect"
import { Consumer, Producer, RocketMQ, Subscription } from "effect-rocketmq"
import { AsyncLocalStorage } from "node:async_hooks"
import { EventEmitter, once } from "node:events"
import { setTimeout } from "node:timers/promises"

const request = new AsyncLocalStorage<string>()
const log = (text: string): void => console.log(`[${request.getStore() ?? "no request"}] ${text}`)
const mailer = new EventEmitter()

// A rejection has the message retried.
const sendWelcome = async (user: string): Promise<void> => {
  await setTimeout(10)
  log(`welcomed ${user}`)
  mailer.emit(user)
}

const runtime = ManagedRuntime.make(
  Consumer.layer(
    { group: "mailer" },
    Subscription.make("signups", ({ text }) =>
      // The client's connections are shared, and each keeps the context of the request that opened it. Leave that.
      Effect.tryPromise(() => request.exit(() => sendWelcome(text))),
    ),
  ).pipe(Layer.provideMerge(Producer.layer({ group: "web" })), Layer.provide(RocketMQ.layerConfig)),
)

const signUp = async (user: string): Promise<void> => {
  const { messageId } = await runtime.runPromise(
    Producer.use((producer) => producer.send({ topic: "signups", body: user })),
  )
  log(`stored ${messageId}`)
}

try {
  // A runtime starts at its first use. Start it before any request, so that the consumer runs from now on.
  await runtime.context()
  for (const n of [1, 2]) {
    await Promise.all([once(mailer, `user-${n}`), request.run(`request-${n}`, signUp, `user-${n}`)])
  }
} finally {
  await runtime.dispose()
}
