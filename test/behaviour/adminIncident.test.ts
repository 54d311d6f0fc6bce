import { Effect, Layer, Option } from "effect"
import { afterAll, beforeAll, expect, inject } from "vitest"
import { Admin, ClientConfig, Consumer, Producer, type ReceivedMessage, Subscription } from "../../src/index.ts"
import { FakeCluster } from "../../src/testing/index.ts"
import { queueOf, services } from "../admin/support.ts"
import { buildCli, type Cli, objects } from "../cli/support.ts"
import { behaviour, client, eventually, unique, until } from "../support/target.ts"

let cli: Cli
beforeAll(async () => void (cli = await buildCli()))
afterAll(() => cli.remove())

const nameServers = Effect.gen(function* () {
  const fake = Option.getOrUndefined(yield* Effect.serviceOption(FakeCluster))
  return fake ? (yield* fake.listen({ port: 0 })).nameServers : (inject("target").nameServer ?? "")
})

behaviour(
  "an incident is found, explained and put right from the command line",
  () =>
    Effect.gen(function* () {
      const namespace = unique("shop")
      const env = { ROCKETMQ_NAMESRV_ADDR: yield* nameServers, ROCKETMQ_NAMESPACE: namespace }
      const run = (line: string) => Effect.promise(() => cli.run(line.split(" "), { env }))
      const rows = (line: string) => Effect.map(run(`${line} --json`), objects)
      const text = Effect.fnUntraced(function* (line: string) {
        const { code, err, out } = yield* run(line)
        // Up to 4.8, the first reading of dead letters says that it opens their topic.
        const errors = err.replace(/^warn: %DLQ%.* was write-only.*\n/, "")
        expect([code, errors, out.split("\n").filter((one) => one.length > 80)]).toEqual([0, "", []])
        return out
      })
      const process = () => Layer.build(Layer.provideMerge(services, client({ namespace, shutdownTimeout: 200 })))
      const [first, second] = [yield* process(), yield* process()]

      // Billing gives up on three orders. Shipping is stuck on the second, in the process that is not billing's.
      let broken = true
      const billed: Array<string> = []
      const bill = ({ text }: ReceivedMessage) =>
        Effect.suspend(() => {
          if (broken && text !== "o-0") return Effect.fail(Consumer.deadLetter(`card of ${text} declined`))
          return Effect.sync(() => void billed.push(text))
        })
      const ship = ({ text }: ReceivedMessage) => (text === "o-1" ? Effect.sleep("1 hour") : Effect.void)
      const sent = yield* Effect.gen(function* () {
        const [admin, producer] = [yield* Admin, yield* Producer]
        yield* admin.createTopic("orders", { queues: 1 })
        const results = yield* Effect.forEach(["o-0", "o-1", "o-2", "o-3"], (body) =>
          producer.send({ topic: "orders", body, keys: [body], queue: queueOf("orders") }),
        )
        yield* Consumer.make({ group: "billing", concurrency: 1 }, Subscription.make("orders", bill))
        yield* Effect.provide(
          Consumer.make({ group: "shipping", ordered: true }, Subscription.make("orders", ship)),
          second,
        )
        yield* eventually(
          admin.lag("billing"),
          ({ deadLetters, lag, queues }) => deadLetters === 3 && lag === 0 && queues.length > 0,
        )
        yield* eventually(admin.lag("shipping"), ({ lag }) => lag === 3)
        return results
      }).pipe(Effect.provide(first))
      const id = sent[2]?.messageId

      expect(yield* rows("group list")).toEqual([
        { group: "billing", members: 1, lag: 0, deadLetters: 3 },
        { group: "shipping", members: 1, lag: 3, deadLetters: 0 },
      ])
      const { clientId } = yield* Effect.provide(ClientConfig, second)
      const lag = yield* text("group lag shipping")
      expect(lag).toMatch(/orders +broker-a:0 +1 +4 +3 .* #1\n/)
      expect(lag).toContain(`#1 is ${clientId}\n`)

      expect(yield* rows("message track --topic orders --key o-2")).toEqual([
        { messageId: id, group: "billing", state: "dead", reason: expect.stringContaining("card of o-2 declined") },
        { messageId: id, group: "shipping", state: "waiting", unknown: expect.stringContaining("committed offsets") },
      ])
      expect(yield* text("group dead-letters billing")).toMatch(
        /orders, attempt 1, key o-2\n +Reason .*card of o-2 declined/,
      )

      broken = false
      expect(yield* rows(`group redrive billing --id ${id} --yes`)).toMatchObject([{ messageId: id, body: "o-2" }])
      yield* until(billed, 2)
      expect(yield* run(`group redrive billing --id ${id} --yes`)).toMatchObject({
        code: 1,
        err: expect.stringContaining("not among the dead"),
      })
      expect(yield* rows("group dead-letters billing")).toMatchObject(
        ["o-1", "o-3"].map((body) => ({ body, topic: "orders", attempt: 1, reason: expect.stringContaining(body) })),
      )
      expect(yield* text("group redrive billing --yes")).toBe("Redrove 2 dead letters.\n")
      yield* until(billed, 4)
      yield* Effect.provide(
        eventually(
          Admin.use((admin) => admin.lag("billing")),
          ({ lag }) => lag === 0,
        ),
        first,
      )
      expect(yield* text(`message track --topic orders --id ${sent[2]?.offsetMessageId}`)).toMatch(
        /billing +consumed\n +shipping +waiting \(1\)\n\n\(1\) Brokers see only/,
      )
      expect(billed).toEqual(["o-0", "o-2", "o-1", "o-3"])
      expect(yield* rows("read %RETRY%billing")).toHaveLength(3)
    }),
  // It starts ten processes.
  240_000,
)
