import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber, Schedule } from "effect"
import { TestClock } from "effect/testing"
import {
  Command,
  ConnectionError,
  Producer,
  type ProducerOptions,
  type ProducerService,
  type SendFailure,
} from "effect-rocketmq"
import { scripted, stored } from "./support.ts"

const message = { topic: "orders", body: "x" }
const refuse = (code: number, remark = "no") => Effect.succeed(Command.make({ code, remark }))
const unreachable = (address: string) => Effect.fail(new ConnectionError({ address, notSent: true }))

/** The failure of one send against scripted brokers, with the clock run on. */
const failureOf = (
  script: ReturnType<typeof scripted>,
  send: (producer: ProducerService) => Effect.Effect<unknown, SendFailure> = (producer) => producer.send(message),
  options: Omit<ProducerOptions, "group"> = {},
) =>
  Effect.gen(function* () {
    const producer = yield* Producer.make({ group: "g", ...options })
    const ended = Effect.zip(
      Effect.flip(send(producer)),
      Effect.clockWith((clock) => clock.currentTimeMillis),
    )
    const fiber = yield* Effect.forkChild(ended)
    while (script.sends.length === 0) yield* Effect.yieldNow
    yield* TestClock.adjust("30 seconds")
    const [error, at] = yield* Fiber.join(fiber)
    return { error, at }
  }).pipe(Effect.scoped, Effect.provide(script.layer))

describe("tries", () => {
  const modes = {
    Sync: [3, (producer: ProducerService) => producer.send(message)],
    Async: [3, (producer: ProducerService) => Effect.flatMap(producer.sendAsync(message), (sent) => sent.await)],
    Oneway: [1, (producer: ProducerService) => producer.sendOneway(message)],
  } as const
  for (const [mode, [tries, send]] of Object.entries(modes)) {
    it.effect(`${mode} makes ${tries}, each on another broker and under one id`, () =>
      Effect.gen(function* () {
        const script = scripted(unreachable)
        const { at, error } = yield* failureOf(script, send)
        assert(error._tag === "SendError")
        assert.deepEqual([script.sends.length, at, error.mayBeStored], [tries, 0, false])
        assert.strictEqual(new Set(script.sends.map(({ address }) => address)).size, tries)
        assert.deepEqual(
          error.attempts.map(({ address }) => address),
          script.sends.map(({ address }) => address),
        )
        for (const { properties } of script.sends) assert.include(properties, error.messageId)
        assert.include(error.message, "brokerIP1")
      }),
    )
  }

  it.effect("a sole broker is tried again after a pause", () =>
    Effect.gen(function* () {
      const script = scripted(() => refuse(14), ["a"])
      yield* failureOf(script)
      assert.deepEqual(
        script.sends.map(({ at }) => at),
        [0, 250, 750],
      )
    }),
  )

  it.effect("a busy broker is tried for as long as the timeout allows, after pauses that grow and vary", () =>
    Effect.gen(function* () {
      const script = scripted(() => refuse(2, "[TIMEOUT_CLEAN_QUEUE]broker busy"), ["a"])
      const { at, error } = yield* failureOf(script)
      const pauses = script.sends.slice(1).map((send, index) => send.at - script.sends[index]!.at)
      assert.deepInclude(error, { _tag: "SendError", mayBeStored: false })
      assert.isTrue(at > 9000 && at <= 10_000 && pauses[0]! <= 50 && Math.max(...pauses) <= 1000)
      assert.isAbove(new Set(pauses.slice(5)).size, 3)
    }),
  )

  it.effect("a busy reply that may have stored the message keeps to three tries, and Oneway to one", () =>
    Effect.gen(function* () {
      const doubtful = scripted(() => refuse(2, "[PC_SYNCHRONIZED]broker busy"), ["a"])
      yield* failureOf(doubtful)
      const oneway = scripted(() => refuse(2), ["a"])
      yield* failureOf(oneway, (producer) => producer.sendOneway({ ...message, orderKey: "k" }))
      assert.deepEqual([doubtful.sends.length, oneway.sends.length], [3, 1])
    }),
  )

  it.effect("the retry option replaces the Schedule, for each mode", () =>
    Effect.gen(function* () {
      const script = scripted(unreachable)
      const retry = (mode: string) => Schedule.spaced(100).pipe(Schedule.upTo({ times: mode === "Oneway" ? 4 : 0 }))
      yield* failureOf(script, modes.Oneway[1], { retry })
      assert.deepEqual(
        script.sends.map(({ at }) => at),
        [0, 100, 200, 300, 400],
      )
    }),
  )
})

describe("time", () => {
  it.effect("tries share 10 seconds, and get 3 while another broker is eligible", () =>
    Effect.gen(function* () {
      const script = scripted(() => Effect.never)
      const { at, error } = yield* failureOf(script)
      assert.deepEqual([...script.sends.map((send) => send.at), at], [0, 3000, 6000, 10_000])
      assert(error._tag === "SendError")
      assert.isTrue(error.mayBeStored)
    }),
  )

  it.effect("both times are options, and Oneway keeps to them too", () =>
    Effect.gen(function* () {
      const script = scripted(() => Effect.never)
      const { at } = yield* failureOf(script, undefined, { timeout: 900, tryTimeout: 200 })
      assert.deepEqual([...script.sends.map((send) => send.at), at], [0, 200, 400, 900])
      const oneway = yield* failureOf(
        scripted(() => Effect.never),
        (producer) => producer.sendOneway(message, { timeout: 100 }),
      )
      assert.strictEqual(oneway.at, 30_100)
    }),
  )

  it.effect("a send's own timeout ends a Schedule that would go on", () =>
    Effect.gen(function* () {
      const script = scripted(unreachable)
      const { error } = yield* failureOf(script, (producer) => producer.send(message, { timeout: 1000 }), {
        retry: () => Schedule.spaced(300),
      })
      assert.deepEqual(
        script.sends.map(({ at }) => at),
        [0, 300, 600, 900],
      )
      assert.include(error.message, "its 1000 ms ran out")
    }),
  )
})

describe("refusals", () => {
  for (const code of [1, 2, 14, 16, 17, 204, 205]) {
    it.effect(`code ${code} moves on to another broker`, () => {
      const script = scripted((_, nth) =>
        nth === 1 ? refuse(code, "sending message is forbidden") : Effect.succeed(stored),
      )
      return Effect.gen(function* () {
        const { queue } = yield* (yield* Producer.make({ group: "g" })).send(message)
        assert.strictEqual(script.sends[1]!.address, `${queue.brokerName}:1`)
        assert.notStrictEqual(script.sends[0]!.address, script.sends[1]!.address)
      }).pipe(Effect.scoped, Effect.provide(script.layer))
    })
  }

  for (const [code, remark, tag] of [
    [1, "org.apache.rocketmq.acl.common.AclException: Check signature failed", "AccessDeniedError"],
    [16, "User:app has no permission to access Topic:orders", "AccessDeniedError"],
    [1, "java.lang.RuntimeException: message size exceeded", "BrokerError"],
    [1, "The specified topic contains illegal characters", "BrokerError"],
    [13, "the message is illegal", "BrokerError"],
    [29, "bad parameter", "BrokerError"],
  ] as const) {
    it.effect(`"${remark}" is a ${tag} at once`, () =>
      Effect.gen(function* () {
        const script = scripted(() => refuse(code, remark))
        const { error } = yield* failureOf(script)
        assert.deepEqual([error._tag, script.sends.length], [tag, 1])
        assert.include(error.message, remark)
      }),
    )
  }

  it.effect("retryCodes chooses what is retried", () =>
    Effect.gen(function* () {
      const script = scripted((_, nth) => refuse(nth === 1 ? 29 : 2))
      const { error } = yield* failureOf(script, undefined, { retryCodes: [29] })
      assert.deepEqual([error._tag, script.sends.length], ["BrokerError", 2])
    }),
  )

  it.effect("a refusal after a try that timed out does not claim that nothing is stored", () =>
    Effect.gen(function* () {
      const { error } = yield* failureOf(scripted((_, nth) => (nth === 1 ? Effect.never : refuse(13))))
      assert(error._tag === "SendError")
      assert.isTrue(error.mayBeStored)
    }),
  )
})

it.effect("a remoting that answers within the call takes any number of sends in a row", () => {
  const { layer, sends } = scripted(() => Effect.succeed(stored))
  return Effect.gen(function* () {
    const producer = yield* Producer.make({ group: "g" })
    yield* Effect.replicateEffect(producer.send({ topic: "t", body: "x" }), 5000, { discard: true })
    assert.strictEqual(sends.length, 5000)
  }).pipe(Effect.provide(layer))
})

it.effect("a remoting that answers in microtasks leaves the event loop its turns", () => {
  const { layer, sends } = scripted(() => Effect.promise(() => Promise.resolve(stored)))
  return Effect.gen(function* () {
    const send = (yield* Producer.make({ group: "g" })).send({ topic: "t", body: "x" })
    yield* send
    let sentByNextTurn = Infinity
    setImmediate(() => (sentByNextTurn = sends.length))
    yield* Effect.replicateEffect(send, 200)
    assert.isBelow(sentByNextTurn, 40)
  }).pipe(Effect.provide(layer))
})
