/** A retry or a dead letter reaches the handler that failed, whatever the group's settings are. */
import { describe, expect } from "@effect/vitest"
import { Data, Effect } from "effect"
import { type ClientOptions, Consumer, type ReceivedMessage, RouteCache, Subscription } from "../../src/index.ts"
import { encodeProperties } from "../../src/protocol/Properties.ts"
import { makeCall } from "../../src/remoting/call.ts"
import { Requests } from "../../src/testing/index.ts"
import { member, numbers, send, sorted, texts } from "../consumer/support.ts"
import { readAll } from "../producer/support.ts"
import {
  behaviour,
  client,
  createTopic,
  eventually,
  operator,
  pastProxy,
  target,
  unique,
  until,
} from "../support/target.ts"

const failsOnce = ({ attempt }: ReceivedMessage) => (attempt === 1 ? Effect.fail("once") : Effect.void)
const masters = pastProxy(
  RouteCache.use(({ cluster }) => Effect.map(cluster, (all) => all.map(({ master = "" }) => master))),
)
// The broker's own copy, which is the way round a refused send, needs checks that a proxy does not pass on.
const withAndWithoutPub = (): Array<Partial<ClientOptions>> => (target.isProxy ? [{}] : [{}, withoutPub])
const newNames = Effect.map(createTopic({ queues: 1 }), (topic) => ({ topic, group: unique("group") }))
const redrive = (group: string) => Effect.flatMap(operator, (admin) => admin.redrive(group))

const setRetryQueues = Effect.fnUntraced(function* (groupName: string, retryQueueNums: number) {
  const call = yield* makeCall
  for (const address of yield* masters) {
    yield* call(address, Requests.CreateGroup, { body: { groupName, retryQueueNums } }, 20_000)
  }
}, pastProxy)

const deadLetters = (group: string, count: number) =>
  eventually(
    Effect.orElseSucceed(readAll(Consumer.deadLetterTopic(group)), (): ReadonlyArray<ReceivedMessage> => []),
    (found) => found.length >= count,
  )

/** A client whose sends to a retry topic are refused, as RocketMQ 4's ACL does with only `Sub` on the group. */
const withoutPub: Partial<ClientOptions> = {
  requestHook: (_, command, next) =>
    command.code === Requests.Send.code
      ? Effect.succeed({ ...command, code: 1, remark: "org.apache.rocketmq.acl.common.AclException: No permission" })
      : next(command),
}

describe.concurrent("a failed message", () => {
  for (const queues of [4, 0]) {
    for (const options of withAndWithoutPub()) {
      const how = "requestHook" in options ? ", and it may not send to its retry topic" : ""
      behaviour(`is handled after retryQueueNums is set to ${queues} while its group runs${how}`, () =>
        Effect.gen(function* () {
          const names = yield* newNames
          const a = yield* member({ ...names, handler: failsOnce, client: client(options) })
          yield* send(names.topic, ["first"])
          yield* until(a.handled, 1)
          yield* setRetryQueues(names.group, queues)
          yield* send(names.topic, numbers(40))
          const handled = Effect.sync(() => new Set(texts(a.handled)))
          expect(sorted(yield* eventually(handled, ({ size }) => size > 40))).toEqual([...numbers(40), "first"])
        }),
      )
    }
  }

  behaviour("is handled or dead-lettered in a group that was made with no retry queue", () =>
    Effect.gen(function* () {
      const names = yield* newNames
      yield* setRetryQueues(names.group, 0)
      const handler = (message: ReceivedMessage) => (message.text === "bad" ? Effect.fail("no") : failsOnce(message))
      const a = yield* member({ ...names, handler, maxAttempts: 2 })
      yield* send(names.topic, ["good", "bad"])
      expect([texts(yield* deadLetters(names.group, 1)), texts(yield* until(a.handled, 1))]).toEqual([
        ["bad"],
        ["good"],
      ])
    }),
  )

  for (const options of withAndWithoutPub()) {
    behaviour(
      `that carries another topic's RETRY_TOPIC comes back to its own handler (${"requestHook" in options})`,
      () =>
        Effect.gen(function* () {
          const [{ group, topic: a }, b] = [yield* newNames, yield* createTopic({ queues: 1 })]
          const runs: Array<string> = []
          const subscriptions = [a, b].map((topic) =>
            Subscription.make(topic, (message) => (runs.push(`${topic} ${message.topic}`), failsOnce(message))),
          )
          yield* Effect.andThen(Consumer.make({ group }, ...subscriptions), Effect.never).pipe(
            Effect.scoped,
            Effect.provide(client(options)),
            Effect.forkScoped,
          )
          yield* (yield* makeCall)((yield* masters)[0]!, Requests.Send, {
            ...{ producerGroup: "java", topic: b, defaultTopic: "TBW102", defaultTopicQueueNums: 1, queueId: 0 },
            ...{ sysFlag: 0, flag: 0, bornTimestamp: Date.now(), body: Buffer.from("forwarded") },
            properties: encodeProperties({ UNIQ_KEY: "id", RETRY_TOPIC: a }),
          })
          expect(yield* until(runs, 2)).toEqual([`${b} ${b}`, `${b} ${b}`])
        }),
    )
  }

  behaviour("is the one that is retried when tiered storage has rewritten its log offset", () =>
    Effect.gen(function* () {
      const [names, other] = [yield* newNames, yield* createTopic({ queues: 1 })]
      yield* send(other, numbers(4, 100))
      const requestHook: ClientOptions["requestHook"] = (_, command, next) =>
        Effect.map(next(command), (reply) => {
          if (command.code !== Requests.Pull.code || reply.code !== 0) return reply
          const pulled = Requests.Pull.decodeReply(reply)
          const body = pulled.body.map((stored) => ({ ...stored, commitLogOffset: 0n }))
          return { ...reply, body: Requests.Pull.encodeReply({ ...pulled, body }).body }
        })
      const a = yield* member({ ...names, handler: failsOnce, client: client({ requestHook }) })
      yield* send(names.topic, numbers(4))
      expect(sorted(texts(yield* until(a.handled, 4)))).toEqual(numbers(4))
    }),
  )

  behaviour("is retried, and later redriven, while its group holds a queue lock", () =>
    Effect.gen(function* () {
      const names = yield* newNames
      for (const address of yield* masters) {
        const mqSet = [{ topic: names.topic, brokerName: "broker-a", queueId: 0 }]
        const body = { consumerGroup: names.group, clientId: "a member that crashed", mqSet }
        yield* (yield* makeCall)(address, Requests.LockQueues, { body })
      }
      const handler = (message: ReceivedMessage) =>
        message.text === "bad" && message.attempt === 1 ? Consumer.deadLetter("no") : failsOnce(message)
      const a = yield* member({ ...names, handler })
      yield* send(names.topic, ["good", "bad"])
      // Behind a proxy the broker cannot be asked for a copy, so the retry is made in place.
      expect((yield* until(a.handled, 1))[0]?.queue.topic).toBe(target.isProxy ? names.topic : `%RETRY%${names.group}`)
      expect(texts(yield* deadLetters(names.group, 1))).toEqual(["bad"])
      expect(yield* redrive(names.group)).toBe(1)
      expect(texts(yield* until(a.handled, 2))).toEqual(["good", "bad"])
    }),
  )

  behaviour("is redriven whole after retryQueueNums was raised", () =>
    Effect.gen(function* () {
      const names = yield* newNames
      const a = yield* member({ ...names, handler: failsOnce, maxAttempts: 1 })
      yield* send(names.topic, numbers(12))
      yield* deadLetters(names.group, 12)
      yield* setRetryQueues(names.group, 4)
      expect(yield* redrive(names.group)).toBe(12)
      expect(sorted(texts(yield* until(a.handled, 12)))).toEqual(numbers(12))
      expect(a.handled[0]?.systemProperties).not.toHaveProperty("__DEAD_LETTER_REASON")
    }),
  )

  class Declined extends Data.TaggedError("Declined")<{ readonly message: string }> {}
  const failures: Record<string, Effect.Effect<never, unknown>> = {
    given: Consumer.deadLetter("no\u0001such\ncustomer \u202E" + "x".repeat(500)),
    tagged: new Declined({ message: "card 4111" }),
    thrown: Effect.die(new RangeError("card 4111")),
    text: Effect.fail("card 4111"),
  }
  for (const options of [{}, { ordered: true }, ...(target.hasPop ? [{ delivery: "pop" } as const] : [])]) {
    behaviour(`becomes a dead letter with a short reason that quotes nothing: ${JSON.stringify(options)}`, () =>
      Effect.gen(function* () {
        const names = yield* newNames
        yield* member({ ...names, ...options, maxAttempts: 1, handler: ({ text }) => failures[text]! })
        yield* send(names.topic, Object.keys(failures))
        const found = yield* deadLetters(names.group, 4)
        expect(Object.fromEntries(found.map((one) => [one.text, one.systemProperties.__DEAD_LETTER_REASON]))).toEqual({
          given: "no such customer \\u202e".padEnd(200, "x"),
          tagged: "Declined",
          thrown: "RangeError",
          text: "Error",
        })
      }),
    )
  }

  behaviour("waits its turn, so that about `concurrency` are on their way to a broker", () =>
    Effect.gen(function* () {
      const names = { topic: yield* createTopic({ queues: 4, brokers: 1 }), group: unique("group") }
      const count = { now: 0, most: 0, ended: 0 }
      const requestHook: ClientOptions["requestHook"] = (_, command, next) => {
        if (command.code !== Requests.Send.code) return next(command)
        count.most = Math.max(count.most, ++count.now)
        return Effect.ensuring(
          next(command),
          Effect.sync(() => (count.now--, count.ended++)),
        )
      }
      yield* send(names.topic, numbers(1000))
      const handler = () => Consumer.retryAfter("2 hours")
      const a = yield* member({ ...names, concurrency: 7, handler, client: client({ requestHook }) })
      yield* eventually(Effect.succeed(count), ({ ended }) => ended >= 1000)
      yield* a.close
      expect(count.most).toBe(7)
    }),
  )
})
