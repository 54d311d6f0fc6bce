import { describe, expect } from "@effect/vitest"
import { Effect, Redacted, Stream } from "effect"
import { randomBytes } from "node:crypto"
import { Admin, type ClientOptions, Producer, Reader } from "../../src/index.ts"
import { member, numbers, send, sorted, texts } from "../consumer/support.ts"
import { range } from "../producer/support.ts"
import { behaviour, client, createTopic, eventually, target, unique, until } from "../support/target.ts"

const admin = Effect.provide(Admin, Admin.layer)

// Older brokers send a reset to the members, and a proxy passes on no reset.
describe.runIf(target.version >= "5.2" && !target.isProxy).concurrent("nothing is stranded", () => {
  for (const isBusy of [false, true]) {
    behaviour(
      `a reset that only a reader was told of is replayed by the ${isBusy ? "busy" : "idle"} member`,
      () =>
        Effect.gen(function* () {
          const [group, topic] = [unique("group"), yield* createTopic({ queues: 1, brokers: 1 })]
          const a = yield* member({ group, topic })
          yield* send(topic, numbers(5))
          yield* until(a.handled, 5)
          yield* eventually((yield* admin).lag(group), ({ lag }) => lag === 0)
          yield* (yield* admin).resetOffsets(group, { topic, to: "earliest" })
          const read = yield* Stream.runCollect(Reader.stream({ topic, group, from: 3, until: "end" }))
          expect(read.map(({ queueOffset }) => queueOffset)).toEqual([3, 4])
          if (isBusy) yield* send(topic, ["5"])
          yield* eventually(
            Effect.sync(() => sorted(new Set(texts(a.handled.slice(5))))),
            (again) => again.length >= 5 + Number(isBusy),
            "60 seconds",
          )
        }),
      90_000,
    )
  }

  behaviour("POP handles a reply that is larger than any request may be", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({ queues: 8, brokers: 1 })
      const a = yield* member({ group: unique("group"), topic, delivery: "pop" })
      const producer = yield* Producer.make({ group: unique("shop"), compression: "none", timeout: "1 minute" })
      yield* producer.send({ topic, body: "small" })
      yield* until(a.handled, 1)
      yield* a.consumer.pause
      yield* Effect.forEach(range(16), () => producer.send({ topic, body: randomBytes(3_000_000) }))
      yield* a.consumer.resume
      expect((yield* until(a.handled, 17)).map(({ attempt }) => attempt)).toEqual(range(17).map(() => 1))
    }),
  )
})

describe.concurrent("credentials and hooks that throw fail one request, and the work goes on", () => {
  const kinds = [{}, { ordered: true }, { delivery: "broadcast", from: "earliest" }, { delivery: "pop" }] as const
  for (const kind of kinds.slice(0, target.hasPop ? 4 : 3)) {
    for (const fault of ["credentials", "requestHook"]) {
      behaviour(`${fault}, ${JSON.stringify(kind)}`, () =>
        Effect.gen(function* () {
          const topic = yield* createTopic({ queues: 1, brokers: 1 })
          let isBroken = false
          const account = { accessKey: "user", secretKey: Redacted.make("secret") }
          const options: Partial<ClientOptions> =
            fault === "credentials"
              ? {
                  credentials: Effect.promise(async () =>
                    isBroken ? Promise.reject(new Error("vault is down")) : account,
                  ),
                }
              : {
                  requestHook: (_, command, next) => {
                    if (isBroken) throw new Error("a bug")
                    return next(command)
                  },
                }
          const a = yield* member({ ...kind, group: unique("group"), topic, client: client(options) })
          yield* send(topic, ["0"])
          yield* until(a.handled, 1)
          isBroken = true
          yield* send(topic, ["1"])
          yield* Effect.sleep(300)
          isBroken = false
          yield* send(topic, numbers(9, 2))
          yield* eventually(
            Effect.sync(() => new Set(texts(a.handled))),
            ({ size }) => size === 11,
          )
        }),
      )
    }
  }
})
