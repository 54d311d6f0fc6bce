import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { inject } from "vitest"
import { RocketMQ } from "../../../src/index.ts"
import { GetMaxOffset } from "../../../src/protocol/requests/offsets.ts"
import { Pull, PullFlag } from "../../../src/protocol/requests/pull.ts"
import { makeCall } from "../../../src/remoting/call.ts"
import { member, numbers, send, sorted, texts, toQueue } from "../../consumer/support.ts"
import { createTopic, eventually, unique } from "../../support/target.ts"
import { startCluster } from "../support/index.ts"

const { version } = inject("target")

it.live("a consumer reads on from the slave when its master is killed", () =>
  Effect.gen(function* () {
    const cluster = yield* Effect.acquireRelease(
      Effect.promise(() =>
        startCluster({ version, brokers: 1, slaves: true, brokerConfig: { slaveReadEnable: true } }),
      ),
      ({ stop }) => Effect.promise(stop),
    )
    const slave = cluster.slaves[0]?.address ?? ""
    yield* Effect.gen(function* () {
      const call = yield* makeCall
      const names = { topic: yield* createTopic({ queues: 1 }), group: unique("group") }
      const a = yield* member(names)
      yield* a.consumer.pause
      yield* send(names.topic, numbers(2000), toQueue(names.topic))
      yield* eventually(
        call(slave, GetMaxOffset, toQueue(names.topic)().queue),
        ({ offset }) => offset === 2000,
        "2 minutes",
      )
      // A slave copies its master's topics only every 10 seconds, and refuses a pull until it has.
      const probe = {
        ...toQueue(names.topic)().queue,
        consumerGroup: "TOOLS_CONSUMER",
        queueOffset: 0,
        maxMsgNums: 1,
        subscription: "*",
      }
      const pull = { ...probe, sysFlag: PullFlag.OwnFilter, commitOffset: 0, suspendTimeoutMillis: 0, subVersion: 0n }
      yield* eventually(Effect.isSuccess(call(slave, Pull, pull)), Boolean, "2 minutes")
      yield* Effect.promise(() => cluster.broker("broker-a").kill())
      yield* a.consumer.resume
      yield* eventually(
        Effect.sync(() => a.handled.length),
        (count) => count >= 2000,
        "1 minute",
      )
      expect(sorted(texts(a.handled))).toEqual(numbers(2000))
    }).pipe(Effect.scoped, Effect.provide(RocketMQ.layer({ nameServers: cluster.nameServer })))
  }),
)
