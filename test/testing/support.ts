import { Context, Effect, Layer } from "effect"
import { type ClientOptions, ClientConfig, RemotingClient } from "../../src/index.ts"
import { encodeProperties } from "../../src/protocol/Properties.ts"
import type { Input } from "../../src/protocol/Request.ts"
import { makeCall } from "../../src/remoting/call.ts"
import { FakeCluster, type FakeClusterOptions, type Request, Requests } from "../../src/testing/index.ts"

/** Runs a test on a new cluster that has the topic `t`, with one queue on each broker. */
export const on = (options: FakeClusterOptions = {}) => {
  const layer = FakeCluster.layer({ topics: { t: { queues: 1 } }, ...options })
  return <A, E, R>(test: Effect.Effect<A, E, R>) => Effect.provide(Effect.scoped(test), layer)
}

/** A client that makes no request of its own accord. */
export const rawClient = Effect.fnUntraced(function* (options: Partial<ClientOptions> = {}) {
  const { addresses, nameServers } = yield* FakeCluster
  const config = ClientConfig.layer({ nameServers, silenceTimeout: "1 day", ...options })
  const context = yield* Layer.build(Layer.provideMerge(FakeCluster.layerRemoting, config))
  const call = yield* Effect.provide(makeCall, context)
  const ask = <In, Out>(server: string, request: Request<In, Out>, input: NoInfer<In>, timeout?: number) =>
    call(addresses[server]!, request, input, timeout)

  const send = (
    text: string,
    properties: Record<string, string> = {},
    more: Partial<Input<typeof Requests.Send>> = {},
  ) =>
    ask("broker-a", Requests.Send, {
      ...{ producerGroup: "p", topic: "t", defaultTopic: "TBW102", defaultTopicQueueNums: 4, queueId: 0 },
      ...{ sysFlag: 0, bornTimestamp: 0, flag: 0, body: Buffer.from(text), properties: encodeProperties(properties) },
      ...more,
    })
  const pull = (more: Partial<Input<typeof Requests.Pull>> = {}, server = "broker-a") =>
    ask(
      server,
      Requests.Pull,
      {
        ...{ consumerGroup: "g", topic: "t", queueId: 0, queueOffset: 0, maxMsgNums: 32, commitOffset: 0 },
        ...{ sysFlag: 6, suspendTimeoutMillis: 15_000, subVersion: 0n, subscription: "*", ...more },
      },
      30_000,
    )
  const join = (clientID: string) =>
    ask("broker-a", Requests.Heartbeat, {
      body: {
        clientID,
        producerDataSet: [{ groupName: "p" }],
        consumerDataSet: [
          {
            groupName: "g",
            consumeFromWhere: "",
            consumeType: "",
            messageModel: "CLUSTERING",
            subscriptionDataSet: [],
          },
        ],
      },
    })
  /** The brokers in the route of `t`, as `name/id`. */
  const route = (server = "nameserver-a") =>
    ask(server, Requests.GetRoute, { topic: "t" }).pipe(
      Effect.map(({ body }) =>
        body.brokerDatas
          .flatMap((data) => Object.keys(data.brokerAddrs).map((id) => `${data.brokerName}/${id}`))
          .sort(),
      ),
      Effect.catchTag("BrokerError", () => Effect.succeed([])),
    )
  const members = Effect.map(
    ask("broker-a", Requests.GetMembers, { consumerGroup: "g" }),
    ({ body }) => body.consumerIdList,
  )
  return { ask, send, pull, join, route, members, remoting: Context.get(context, RemotingClient) }
})

export const texts = (topic = "t") =>
  FakeCluster.use((cluster) => Effect.map(cluster.messages(topic), (messages) => messages.map(({ text }) => text)))
