import { DateTime, Effect, Stream } from "effect"
import { fileURLToPath } from "node:url"
import { describe, expect, inject } from "vitest"
import * as Offsets from "../../../src/cluster/offsets.ts"
import { ClientConfig, Command, Reader, RemotingClient, RouteCache } from "../../../src/index.ts"
import { member, numbers, send, sorted, texts, toQueue } from "../../consumer/support.ts"
import { behaviour, client, createTopic, eventually, unique } from "../../support/target.ts"
import { mqadmin, nameServerOf } from "../support/index.ts"
import { javaPeer, memberProcess } from "./support.ts"

const target = inject("target")
const until = (condition: () => boolean) => eventually(Effect.sync(condition), Boolean)
// On a loaded machine the tool's own start-up can use up its first request's time.
const admin = (...args: Array<string>) =>
  Effect.repeat(
    Effect.promise(() => mqadmin(target, ...args)),
    { while: (output) => /Remoting(Timeout|Connect)Exception/.test(output), times: 3 },
  )

describe.concurrent("a consumer on a real cluster", () => {
  for (const ordered of [true, "key"] as const)
    behaviour(`shares an ordered group with Java, and no queue or key ever runs in two places: ${ordered}`, () =>
      Effect.gen(function* () {
        const names = { topic: yield* createTopic({ queues: 11 }), group: unique("group") }
        const peer = yield* javaPeer(target)
        const now = () => performance.timeOrigin + performance.now()
        const ours: Array<{ text: string; startedAt: number; endedAt: number }> = []
        const handler = Effect.fnUntraced(function* ({ text }: { text: string }) {
          const startedAt = now()
          yield* Effect.sleep(20)
          ours.push({ text, startedAt, endedAt: now() })
        })
        const options = { ...names, ordered, handler }
        const queues = (yield* (yield* RouteCache).get(names.topic)).readQueues
        let sent = 0
        const load = Effect.suspend(() =>
          send(names.topic, numbers(220, (sent += 220) - 220), (body) => ({
            queue: queues[Number(body) % 22],
            orderKey: `k${Number(body) % 66}`,
          })),
        )
        const first = yield* member(options)
        yield* until(() => first.queues().length === 22)
        const java = yield* Effect.promise(() => peer.consume({ ...names, orderly: true, delayMillis: 20 }))
        const calls = () => [...ours, ...java.deliveries]
        const loadUntil = (condition: () => boolean) =>
          eventually(Effect.map(Effect.delay(load, 150), condition), Boolean)
        yield* loadUntil(() => java.deliveries.length > 50)
        const second = yield* member({ ...options, client: client() })
        yield* loadUntil(() => second.handled.length > 50)
        yield* first.close
        yield* load
        yield* until(() => new Set(calls().map(({ text }) => text)).size === sent)

        const sequences = ordered === "key" ? 66 : 22
        for (let sequence = 0; sequence < sequences; sequence++) {
          const inQueue = calls()
            .filter(({ text }) => Number(text) % sequences === sequence)
            .toSorted((a, b) => a.startedAt - b.startedAt)
          // Two processes' clocks agree to about a millisecond, and a call takes twenty.
          expect(inQueue.filter((call, index) => call.startedAt < (inQueue[index - 1]?.endedAt ?? 0) - 5)).toEqual([])
          const firstCalls = [...new Set(inQueue.map(({ text }) => text))]
          expect(firstCalls).toEqual(sorted(firstCalls))
        }
        expect(yield* second.problems).toEqual([])
      }),
    )

  behaviour("loses nothing when it is killed in mid-work", () =>
    Effect.gen(function* () {
      const names = { topic: yield* createTopic({ queues: 2 }), group: unique("group") }
      const offsets = yield* Offsets.make
      const queues = (yield* (yield* RouteCache).get(names.topic)).readQueues
      yield* send(names.topic, numbers(5000), (body) => ({ queue: queues[Number(body) % 4] }))
      const script = fileURLToPath(new URL("doomed.ts", import.meta.url))
      const doomed = yield* memberProcess(process.execPath, [
        "--import",
        "tsx",
        script,
        nameServerOf(target),
        names.group,
        names.topic,
      ])
      yield* eventually(
        Effect.forEach(queues, (queue) => offsets.committed(names.group, queue)),
        (all) => doomed.bodies.length > 1000 && all.every((offset) => offset),
      )
      yield* doomed.kill
      const heir = yield* member(names)
      yield* until(() => new Set([...doomed.bodies, ...texts(heir.seen)]).size === 5000)
      expect(doomed.bodies).not.toContain("499")
      expect(heir.seen.length).toBeLessThan(5000)
    }),
  )

  behaviour("tells a broker its status, and keeps a failed message that the broker would discard", () =>
    Effect.gen(function* () {
      const names = { topic: yield* createTopic({ queues: 1, brokers: 1 }), group: unique("group") }
      const remoting = yield* RemotingClient
      const address = yield* (yield* Offsets.make).addressOf(toQueue(names.topic)().queue)
      const ask = (request: Parameters<typeof Command.make>[0]) =>
        remoting.invoke(address, Command.make(request), { timeout: 20_000 })
      const [createGroup, getStatus] = [200, 223]
      yield* ask({
        code: createGroup,
        body: Buffer.from(JSON.stringify({ groupName: names.group, retryQueueNums: 0 })),
      })
      const a = yield* member({
        ...names,
        handler: ({ attempt }) => (attempt === 1 ? Effect.fail("once") : Effect.void),
      })
      yield* send(names.topic, ["x"])
      yield* until(() => a.handled.length === 1)
      const status = yield* ask({ code: getStatus, extFields: names })
      expect(Buffer.from(status.body).toString()).toContain(`"topic":"${names.topic}"}:1`)
    }),
  )

  behaviour("answers mqadmin", () =>
    Effect.gen(function* () {
      const { group, topic } = { topic: yield* createTopic({ queues: 2, brokers: 1 }), group: unique("group") }
      const { clientId } = yield* ClientConfig
      const a = yield* member({ group, topic })
      yield* send(topic, numbers(3), toQueue(topic))
      const [result] = yield* Effect.delay(send(topic, numbers(2, 3), toQueue(topic)), 20)
      yield* until(() => a.handled.length === 5)
      const [progress, connection, status, direct] = yield* Effect.all([
        admin("consumerProgress", "-g", group, "-s", "true"),
        admin("consumerConnection", "-g", group),
        admin("consumerStatus", "-g", group, "-i", clientId),
        admin(
          "queryMsgById",
          "-i",
          result?.offsetMessageId ?? "",
          "-g",
          group,
          "-d",
          clientId,
          ...(target.version === "4.9.3" ? [] : ["-t", topic]),
        ),
      ])
      expect(progress).toMatch(new RegExp(`${topic} +broker-a +0 +5 +5 +${clientId.split("@")[0]}.*Diff Total: 0`, "s"))
      expect(connection).toContain(clientId)
      expect(connection).toMatch(new RegExp(`${topic} +\\*.*CONSUME_PASSIVELY.*CLUSTERING`, "s"))
      expect(status).toMatch(/PROP_CONSUME_TYPE *: CONSUME_PASSIVELY.*commitOffset=5/s)
      expect(direct).toContain("CR_SUCCESS")
      expect(new Set(texts(a.handled.slice(5)))).toEqual(new Set(["3"]))
      const handledBefore = a.handled.length

      const stored = yield* Stream.runCollect(Reader.stream({ topic, until: "end" }))
      const before = DateTime.toEpochMillis(stored[0]?.storedAt ?? DateTime.makeUnsafe(0)) - 1000
      yield* admin("resetOffsetByTime", "-g", group, "-t", topic, "-s", String(before))
      // RocketMQ 5 tells of a reset only in its answer to the next pull, which this brings forward.
      yield* send(topic, ["5"], toQueue(topic))
      yield* until(() => numbers(6).every((body) => texts(a.handled.slice(handledBefore)).includes(body)))
    }),
  )
})
