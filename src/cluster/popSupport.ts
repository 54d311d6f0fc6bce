import * as Effect from "effect/Effect"
import { ClientConfig } from "../model/ClientConfig.ts"
import { isVersion5 } from "../model/Command.ts"
import { InvalidConfigError, UnsupportedFeatureError } from "../model/errors.ts"
import { retryPrefix } from "../protocol/names.ts"
import { GetTopicConfig } from "../protocol/requests/topics.ts"
import { makeCall } from "../remoting/call.ts"
import { probe, RemotingClient } from "../remoting/RemotingClient.ts"
import { mastersOf } from "./Route.ts"
import { RouteCache } from "./RouteCache.ts"

// If this member died while it held such a batch, the broker would fail to hand it out again.
const checkQueueType = Effect.fnUntraced(function* (address: string, topic: string) {
  const reply = yield* Effect.orElseSucceed((yield* makeCall)(address, GetTopicConfig, { topic }), () => undefined)
  if (reply?.body.attributes?.["queue.type"] !== "BatchCQ") return
  const advice = `It loses the batches that it stores whole unless they are acknowledged. Use delivery: "cluster".`
  return yield* new UnsupportedFeatureError({ feature: "POP on a BatchCQ topic", address, advice })
})

/** Refuses a topic that cannot be popped. A broker that does not answer now is reported later, by its pop loop. */
export const checkSupport = Effect.fnUntraced(function* ({
  topic,
  wireTopic,
}: {
  readonly topic: string
  readonly wireTopic: string
}): Effect.fn.Return<void, InvalidConfigError | UnsupportedFeatureError, ClientConfig | RemotingClient | RouteCache> {
  // A broker takes any retry topic that is popped for one of its own making, and stumbles over the name.
  if (wireTopic.startsWith(retryPrefix)) {
    const reason = `${topic} is a retry topic, which cannot be popped; use delivery: "cluster"`
    return yield* new InvalidConfigError({ field: "subscriptions", reason })
  }
  const { requestTimeout: timeout } = yield* ClientConfig
  const remoting = yield* RemotingClient
  const routes = yield* RouteCache
  const route = routes.peek(wireTopic)
  const masters = route
    ? mastersOf(route)
    : (yield* Effect.orElseSucceed(routes.cluster, () => [])).flatMap(({ master }) => master ?? [])
  const old = yield* Effect.filter(
    masters,
    (address) =>
      Effect.match(remoting.invoke(address, probe, { timeout }), {
        onSuccess: ({ version }) => !isVersion5(version),
        onFailure: () => false,
      }),
    { concurrency: "unbounded" },
  )
  const [address] = old
  if (address === undefined && route !== undefined)
    yield* Effect.forEach(masters, (master) => checkQueueType(master, wireTopic))
  // A topic that does not exist yet may be created on the newer brokers of a mixed cluster.
  if (address === undefined || (route === undefined && old.length < masters.length)) return
  const advice = `It needs RocketMQ 5. Upgrade the broker, or use delivery: "cluster".`
  return yield* new UnsupportedFeatureError({ feature: "POP", address, advice })
})
