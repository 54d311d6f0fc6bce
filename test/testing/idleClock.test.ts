import { expect } from "@effect/vitest"
import { Clock, Effect } from "effect"
import { TestClock } from "effect/testing"
import { Consumer, RocketMQ } from "../../src/index.ts"
import { Requests } from "../../src/testing/index.ts"
import { member, names, onFake } from "../consumer/support.ts"

const hour = 3_600_000

for (const options of [{}, { ordered: true }, { delivery: "pop" }] as const) {
  onFake(
    `an idle day takes few requests, and what is due in it is on time: ${JSON.stringify(options)}`,
    {},
    function* (cluster, logs) {
      const times: Array<number> = []
      const note = Effect.map(Clock.currentTimeMillis, (now) => times.push(now / hour))
      yield* member({
        ...names,
        ...options,
        handler: ({ text }) => (text === "last" ? Effect.andThen(note, Consumer.postpone("2 hours")) : note),
      })
      yield* cluster.put({ topic: names.topic, body: "timed", deliverAt: new Date(20 * hour) })
      yield* Effect.forkChild(Effect.delay(cluster.put({ topic: names.topic, body: "last" }), 21 * hour))
      yield* TestClock.adjust("24 hours")
      expect([times, logs, (yield* RocketMQ.health).ok]).toEqual([[20, 21, 23], [], true])
      const beats = (yield* cluster.requests(Requests.Heartbeat)).filter(({ at }) => at > 17 * hour && at < 20 * hour)
      expect(beats).toEqual([])
    },
  )
}
