import { Effect, Layer, Redacted } from "effect"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { afterAll, beforeAll, expect, inject, test } from "vitest"
import { Admin, Consumer, type Credentials, Producer, RocketMQ, Subscription } from "../../src/index.ts"
import { services } from "../admin/support.ts"
import { buildCli, type Cli, objects } from "../cli/support.ts"
import { eventually } from "../support/target.ts"
import { type SecureCluster, startSecureCluster } from "./support/Secure.ts"

let cli: Cli
let secure: SecureCluster

const runAs = <A, E>(credentials: Credentials, effect: Effect.Effect<A, E, Admin | Producer | RocketMQ.Services>) => {
  const options = { nameServers: secure.cluster.nameServer, tls: secure.tls, credentials, requestTimeout: 30_000 }
  return Effect.runPromise(Effect.provide(effect, Layer.provideMerge(services, RocketMQ.layer(options))))
}

beforeAll(async () => {
  cli = await buildCli()
  secure = await startSecureCluster(inject("target").version)
  await runAs(
    secure.admin,
    Admin.use((admin) => eventually(admin.brokers, (brokers) => brokers.length === 1)),
  )
})

afterAll(async () => {
  cli.remove()
  await secure.cluster.stop()
})

const file = (name: string, text: string) => {
  writeFileSync(join(cli.folder, name), text)
  return join(cli.folder, name)
}

const account = ({ accessKey, secretKey }: Credentials) => ({
  ROCKETMQ_ACCESS_KEY: accessKey,
  ROCKETMQ_SECRET_KEY: Redacted.value(secretKey),
})

test.for<[string, Record<string, string>, RegExp | undefined]>([
  ["the right settings, and an account with few rights", {}, undefined],
  ["no account", { ROCKETMQ_ACCESS_KEY: "", ROCKETMQ_SECRET_KEY: "" }, /needs credentials/],
  ["a wrong secret", { ROCKETMQ_SECRET_KEY: "wrong-secret" }, /the secret key is wrong/],
  ["a wrong access key", { ROCKETMQ_ACCESS_KEY: "stranger" }, /no such access key/],
  ["an untrusted certificate", { ROCKETMQ_TLS_CA_FILE: "" }, /certificate is not trusted.*ROCKETMQ_TLS_CA_FILE/],
  ["another name", { ROCKETMQ_TLS_SERVER_NAME: "other.invalid" }, /for another name/],
  ["no client certificate", { ROCKETMQ_TLS_CERT_FILE: "", ROCKETMQ_TLS_KEY_FILE: "" }, /ROCKETMQ_TLS_CERT_FILE/],
  ["no TLS", { ROCKETMQ_TLS: "false" }, /ROCKETMQ_TLS=true/],
])("doctor, given %s", async ([, changes, diagnosis]) => {
  const { ca, client } = secure.certificates
  const env = {
    ...account(secure.limited),
    ROCKETMQ_TLS_CA_FILE: file("ca.pem", ca),
    ROCKETMQ_TLS_CERT_FILE: file("client.pem", client.cert),
    ROCKETMQ_TLS_KEY_FILE: file("client.key", client.key),
    ROCKETMQ_REQUEST_TIMEOUT: "30s",
    ...changes,
  }
  const result = await cli.run(["doctor", "--json", "-n", secure.cluster.nameServer], { env })
  const failed = objects(result).flatMap(({ advice, ok, problem }) => (ok ? [] : [`${problem}. ${advice}`]))
  expect(failed).toEqual(diagnosis === undefined ? [] : [expect.stringMatching(diagnosis)])
  expect(result.code).toBe(diagnosis === undefined ? 0 : 1)
  expect(result.out + result.err).not.toMatch(/\w-secret/)
})

test("an administrator may use every operation", () =>
  runAs(
    secure.admin,
    Effect.gen(function* () {
      const admin = yield* Admin
      const [topic, group] = ["guarded", "guards"]
      yield* admin.createTopic(topic, { queues: 1 })
      yield* admin.createGroup(group)
      expect((yield* admin.members(group)).members).toEqual([])
      const sent = yield* Producer.use((producer) => producer.send({ topic, body: "a", keys: ["k"] }))
      yield* eventually(admin.messagesByKey(topic, "k"), ({ messages }) => messages.length === 1)
      expect((yield* admin.describeTopic(topic)).messages).toBe(1)
      expect(yield* admin.earliestStoreTime(sent.queue)).toBeDefined()
      expect(yield* admin.resetOffsets(group, { topic, to: new Date(1) })).toMatchObject([{ to: 0 }])
      yield* Consumer.make(
        { group, maxAttempts: 1 },
        Subscription.make(topic, () => Effect.fail("no")),
      ).pipe(Effect.andThen(eventually(admin.lag(group), ({ deadLetters }) => deadLetters === 1)), Effect.scoped)
      expect(yield* admin.redrive(group)).toBe(1)
      yield* admin.deleteGroup(group, { force: true })
      expect((yield* admin.messageByOffsetId(sent.offsetMessageId)).text).toBe("a")
      yield* admin.deleteTopic(topic)
    }),
  ))

test("another account is denied a change", async () => {
  const error = await runAs(secure.limited, Effect.flip(Admin.use((admin) => admin.createTopic("forbidden"))))
  expect(error._tag).toBe("AccessDeniedError")
})
