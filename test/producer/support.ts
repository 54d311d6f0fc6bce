import { Effect, Layer, Random, Stream } from "effect"
import { Command, type Message, Reader, RemotingClient, type RemotingError, RocketMQ } from "effect-rocketmq"
import { Requests } from "effect-rocketmq/testing"

export const range = (count: number) => Array.from({ length: count }, (_, index) => index)

/** All that a topic holds. */
export const readAll = (topic: string) => Stream.runCollect(Reader.stream({ topic, from: "earliest", until: "end" }))

export const stored = Requests.Send.encodeReply({
  msgId: "7F00000100002A9F0000000000000000",
  queueId: 0,
  queueOffset: 0,
})

/** A client of three brokers that `onSend` stands in for, and the sends that they got. */
export const scripted = (
  onSend: (address: string, nth: number) => Effect.Effect<Command.Command, RemotingError>,
  brokers = ["a", "b", "c"],
) => {
  const sends: Array<{ address: string; at: number; properties: string }> = []
  const route = Requests.GetRoute.encodeReply({
    body: {
      brokerDatas: brokers.map((name) => ({ brokerName: name, cluster: "c", brokerAddrs: { 0: `${name}:1` } })),
      queueDatas: brokers.map((name) => ({ brokerName: name, perm: 6, readQueueNums: 2, writeQueueNums: 2 })),
    },
  })
  const remoting = RemotingClient.layerFromHandler(
    Effect.fnUntraced(function* (address, command) {
      if (command.code === Requests.GetRoute.code) return route
      if (command.code !== Requests.Send.code) return Command.make({ code: 0 })
      const at = yield* Effect.clockWith((clock) => clock.currentTimeMillis)
      sends.push({ address, at, properties: Requests.Send.decode(command).properties ?? "" })
      return yield* onSend(address, sends.length)
    }),
  )
  const layer: Layer.Layer<RocketMQ.Services, RocketMQ.StartError> = RocketMQ.layer(
    { nameServers: "nameserver", shutdownTimeout: 100 },
    { RemotingClient: remoting },
  )
  return { sends, layer }
}

/** A seeded mix of every kind of message, each with its index in the property `n`. Some are invalid. */
export const mix = (topic: string, count: number, seed: number) =>
  Effect.forEach(range(count), (n) =>
    Effect.map(Effect.all([Random.nextIntBetween(0, 11), Random.nextIntBetween(0, 4)]), ([kind, key]): Message => {
      const base = { topic, body: `消息 ${n} 🚀`, properties: { n: String(n) } }
      if (kind === 0) return { ...base, delayLevel: 1 }
      if (kind === 1) return { ...base, body: `${n} `.repeat(3000), tag: "large" }
      if (kind === 2) return { ...base, body: "" }
      if (kind === 3) return { ...base, keys: ["two words"] }
      if (kind === 4) return { ...base, orderKey: `key-${key}`, body: `${n} `.repeat(3000) }
      if (kind <= 6) return { ...base, orderKey: `key-${key}`, tag: `tag-${key}` }
      if (kind === 7) return { ...base, keys: [`k${n}`, "键"], flag: key - 2, body: Uint8Array.of(0, 255, n & 255) }
      return base
    }),
  ).pipe(Random.withSeed(seed))
