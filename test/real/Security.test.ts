import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Effect, Layer, Redacted, type Scope, Stream } from "effect"
import { createPrivateKey } from "node:crypto"
import {
  Admin,
  type ClientOptions,
  Consumer,
  type Credentials,
  Heartbeat,
  Producer,
  Reader,
  ResponseCode,
  RocketMQ,
  Subscription,
  Transaction,
} from "../../src/index.ts"
import { Send } from "../../src/protocol/requests/send.ts"
import { member, send, texts } from "../consumer/support.ts"
import { dump, makeWitness } from "../model/witness.ts"
import { readAll } from "../producer/support.ts"
import { createTopic, eventually, target, unique } from "../support/target.ts"
import { permittedTopic, type SecureCluster, startSecureCluster } from "./support/index.ts"

let secure: SecureCluster
const topic = "restricted"
const wrongSecret = "wrong-secret-77d0"
const token = "token-secret-31aa"

const client = (options: Partial<ClientOptions> = {}) =>
  Layer.provideMerge(
    Admin.layer,
    RocketMQ.layer({
      nameServers: secure.cluster.nameServer,
      tls: secure.tls,
      credentials: secure.admin,
      requestTimeout: "20 seconds",
      silenceTimeout: "20 seconds",
      ...options,
    }),
  )

beforeAll(async () => {
  secure = await startSecureCluster(target.version)
  const topics = Effect.forEach([topic, permittedTopic], (name) => createTopic({ name, queues: 1 }))
  await Effect.runPromise(Effect.provide(topics, client()))
})
afterAll(() => secure?.cluster.stop())

/** Runs a client, then searches its logs, its spans and the errors that it returns for every secret. */
const watched = <E>(
  options: Partial<ClientOptions>,
  body: () => Effect.Effect<unknown, E, RocketMQ.Services | Admin | Scope.Scope>,
) =>
  Effect.gen(function* () {
    const { layer, logs, spanTexts } = makeWitness()
    const errors = yield* Effect.scoped(body()).pipe(Effect.provide(Layer.provideMerge(client(options), layer)))
    const texts = [...logs, ...spanTexts(), dump(errors), JSON.stringify(errors)].join("\n")
    expect(texts).toContain("messaging.system")
    const keyLine = secure.certificates.client.key.split("\n")[1]!
    const passwords = [secure.admin, secure.limited].map(({ secretKey }) => Redacted.value(secretKey))
    for (const secret of [...passwords, wrongSecret, token, keyLine]) expect(texts).not.toContain(secret)
  })

const withEncryptedKey = (passphrase: string) => {
  const format = { type: "pkcs8", format: "pem", cipher: "aes-256-cbc", passphrase: "open" } as const
  const key = String(createPrivateKey(secure.certificates.client.key).export(format))
  return { ...secure.tls, key: Redacted.make(key), passphrase: Redacted.make(passphrase) }
}

const producerOf = (name: string) =>
  Producer.make({ group: unique("g"), transactions: [Transaction.check(name, () => Effect.succeed("unknown"))] })

/** Acknowledges all but one message, which it hides for a second and then dead-letters. */
const popsEverything = Effect.fnUntraced(function* (name: string, count: number) {
  const [group, seen] = [unique("g"), new Set<string>()]
  yield* Consumer.make(
    { group, delivery: "pop", maxAttempts: 2 },
    Subscription.make(name, ({ text }) =>
      text === "single" ? Consumer.retryAfter("1 second") : Effect.sync(() => seen.add(text)),
    ),
  )
  const deadLetters = Stream.runCount(Reader.stream({ topic: Consumer.deadLetterTopic(group), until: "end" })).pipe(
    Effect.catchTag("TopicNotFoundError", () => Effect.succeed(0)),
    Effect.provide(client()),
  )
  yield* eventually(deadLetters, (found) => found === 1)
  expect(seen.size).toBe(count - 1)
})

const wrong = (): Credentials => ({
  ...secure.admin,
  secretKey: Redacted.make(wrongSecret),
  securityToken: Redacted.make(token),
})

describe("credentials", () => {
  it.live.each(["admin", "limited"] as const)(
    "let the %s account send, merge, transact, consume, retry and search",
    (who) => {
      const sends: Array<boolean> = []
      const requestHook: ClientOptions["requestHook"] = (_, command, next) => {
        if (command.code === Send.code) sends.push(Send.decode(command).batch === true)
        return next(command)
      }
      const options = { requestHook, credentials: { ...secure[who], securityToken: Redacted.make(token) } }
      return watched(options, () =>
        Effect.gen(function* () {
          const name = who === "admin" ? topic : permittedTopic
          const producer = yield* producerOf(name)
          yield* producer.send({ topic: name, body: "single", tag: "订单🚀", keys: ["k-1"] })
          for (let count = 0; count < 50; count++) yield* producer.sendAsync({ topic: name, body: `merged ${count}` })
          yield* producer.flush
          expect(sends).toContain(true)
          yield* producer.transaction({ topic: name, body: "committed" }, Effect.void)

          const seen = new Set<string>()
          const group = unique("g")
          yield* Consumer.make(
            { group },
            Subscription.make(name, ({ attempt, text }) =>
              text === "single" && attempt === 1 ? Effect.fail("once") : Effect.sync(() => seen.add(text)),
            ),
          )
          yield* eventually(
            Effect.sync(() => seen.size),
            (size) => size === 52,
          )
          expect(yield* Stream.runCount(Reader.stream({ topic: name, until: "end" }))).toBe(52)
          const { messages } = yield* (yield* Admin).messagesByKey(name, "k-1")
          expect(messages.map(({ text }) => text)).toEqual(["single"])
          expect((yield* (yield* Admin).messagesById(name, messages[0]!.messageId)).messages).toHaveLength(1)
          if (target.version === "5.5.1") yield* popsEverything(name, 52)
          expect(yield* RocketMQ.health).toEqual({ ok: true, canSend: true, canConsume: true, problems: [] })
        }),
      )
    },
  )

  it.live.each<[string, () => Credentials | undefined]>([
    ["a wrong secret", wrong],
    ["an account without the topic", (): Credentials => secure.limited],
    ["no account", () => undefined],
  ])("refuse %s at once, by tag", ([, credentials]) => {
    let tries = 0
    const requestHook: ClientOptions["requestHook"] = (_, command, next) => {
      if (command.code === Send.code) tries++
      return next(command)
    }
    return watched({ credentials: credentials(), requestHook }, () =>
      Effect.gen(function* () {
        const producer = yield* producerOf(topic)
        const message = { topic, body: "refused" }
        const send = yield* Effect.flip(producer.send(message))
        expect(tries).toBe(1)
        const merged = yield* Effect.replicateEffect(Effect.flip(producer.send(message)), 50, {
          concurrency: "unbounded",
        })
        expect(tries).toBeLessThan(50)
        const errors = {
          send,
          ...Object.fromEntries(merged.entries()),
          transaction: yield* Effect.flip(producer.transaction(message, Effect.die("must not run"))),
          consume: yield* Effect.flip(
            Consumer.make(
              { group: unique("g") },
              Subscription.make(topic, () => Effect.void),
            ),
          ),
          read: yield* Effect.flip(Stream.runDrain(Reader.stream({ topic, until: "end" }))),
          search: yield* Effect.flip((yield* Admin).messagesByKey(topic, "k-1")),
        }
        const others = Object.entries(errors).filter(([, error]) => error._tag !== "AccessDeniedError")
        expect(others.map(([name, error]) => `${name}: ${error._tag} ${error.message}`)).toEqual([])
        expect((yield* RocketMQ.health).ok).toBe(false)
        return [errors, Object.values(errors).map(String)]
      }),
    )
  })

  it.live("let an account that only sends tell the broker of its group, which check-backs need", () =>
    watched({ credentials: secure.limited }, () =>
      Effect.gen(function* () {
        yield* (yield* producerOf(topic)).send({ topic, body: "x" }).pipe(Effect.flip)
        yield* (yield* Heartbeat).ensure(secure.cluster.broker("broker-a").address, { again: true })
      }),
    ),
  )

  it.live("let an account with only the documented grants retry through the broker, and store a dead letter", () =>
    Effect.gen(function* () {
      const [group, tag] = [unique("g"), unique("tag")]
      const a = yield* member({
        group,
        topic: permittedTopic,
        tags: tag,
        maxAttempts: 3,
        handler: () => Effect.fail("no"),
      })
      yield* send(permittedTopic, ["bad"], () => ({ tag }))
      const read = Effect.orElseSucceed(readAll(Consumer.deadLetterTopic(group)), () => [])
      const found = yield* Effect.provide(
        eventually(read, ({ length }) => length > 0),
        client(),
      )
      expect([texts(found), a.seen.map(({ queue }) => queue.topic)]).toEqual([
        ["bad"],
        [permittedTopic, `%RETRY%${group}`, `%RETRY%${group}`],
      ])
    }).pipe(Effect.scoped, Effect.provide(client({ credentials: secure.limited }))),
  )

  it.live("rotate without a restart", () => {
    let current = wrong()
    return watched({ credentials: Effect.sync(() => current) }, () =>
      Effect.gen(function* () {
        const send = (yield* producerOf(topic)).send({ topic, body: "x" })
        const error = yield* Effect.flip(send)
        expect(error._tag).toBe("AccessDeniedError")
        current = secure.admin
        yield* send
        yield* eventually(RocketMQ.health, ({ ok }) => ok)
        return error
      }),
    )
  })
})

describe("TLS", () => {
  const send = (tls: ClientOptions["tls"]) =>
    Effect.flatMap(producerOf(topic), (producer) => producer.send({ topic, body: "x" })).pipe(
      Effect.as("stored"),
      Effect.scoped,
      Effect.provide(client({ tls })),
      Effect.catchTag("NameServerUnavailableError", (error) => Effect.succeed(error.message)),
    )

  it.live.each<[string, () => ClientOptions["tls"], RegExp]>([
    ["works with the authority", () => secure.tls, /^stored$/],
    ["works under a name of the certificate", () => ({ ...secure.tls, serverName: "rocketmq.test" }), /^stored$/],
    [
      "works with a list of authorities",
      () => ({ ...secure.tls, ca: [secure.certificates.client.cert, secure.certificates.ca] }),
      /^stored$/,
    ],
    ["works with an encrypted key", () => withEncryptedKey("open"), /^stored$/],
    ["fails with a wrong passphrase", () => withEncryptedKey("shut"), /tls option/],
    ["works unverified, if asked", () => ({ ...secure.tls, ca: undefined, verify: false }), /^stored$/],
    ["fails without the authority", () => ({ ...secure.tls, ca: undefined }), /unable to verify.*Set tls\.ca/],
    [
      "fails under a wrong name",
      () => ({ ...secure.tls, serverName: "other.test" }),
      /other\.test.*Set tls\.serverName/,
    ],
    ["fails without a client certificate", () => ({ ca: secure.tls.ca }), /alert.*check tls\.cert and tls\.key/],
    ["fails when it is off", () => false, /set the tls option/],
  ])("%s", ([, tls, expected]) => Effect.map(send(tls()), (outcome) => expect(outcome).toMatch(expected)))
})

// Last, because it ends the broker.
it.live("a lost broker fails health; RocketMQ 5 says GO_AWAY as it goes", () => {
  const codes = new Set<number>()
  const requestHook: ClientOptions["requestHook"] = (_, command, next) =>
    Effect.tap(next(command), ({ code }) => Effect.sync(() => codes.add(code)))
  return Effect.gen(function* () {
    const broker = secure.cluster.broker("broker-a")
    const send = (yield* producerOf(topic)).send({ topic, body: "x" })
    yield* send
    if (target.version === "5.5.1") {
      // It lingers for far longer than this test.
      void broker.shutdown()
      yield* eventually(Effect.ignore(send), () => codes.has(ResponseCode.GoAway))
    }
    yield* Effect.promise(broker.kill)
    const lost = yield* eventually(RocketMQ.health, ({ problems }) =>
      problems.some(({ kind }) => kind === "BrokerUnreachable"),
    )
    expect(lost.problems.map(({ message }) => message).join()).toContain("Broker broker-a is failing")
  }).pipe(Effect.provide(client({ requestHook })))
})
