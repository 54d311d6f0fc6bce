import { Effect, Redacted, Schedule } from "effect"
import { Command, type Credentials, RemotingClient, RocketMQ, RouteCache, type TlsOptions } from "../../../src/index.ts"
import { type Certificates, makeCertificates } from "./Certificates.ts"
import { type Cluster, startCluster } from "./Cluster.ts"
import type { Release } from "./Target.ts"

/** The one topic that the `limited` account may send to and read. It may use any group. */
export const permittedTopic = "permitted"

/** One NameServer and one broker that demand TLS and a client certificate; the broker also checks credentials. */
export interface SecureCluster {
  readonly cluster: Cluster
  readonly certificates: Certificates
  /** The authority and the client's certificate. */
  readonly tls: TlsOptions
  readonly admin: Credentials
  readonly limited: Credentials
}

const admin = { accessKey: "test-admin", secretKey: "admin-secret-4f1c" }
const limited = { accessKey: "test-limited", secretKey: "limited-secret-9b7e" }

const redact = ({ accessKey, secretKey }: typeof admin): Credentials => ({
  accessKey,
  secretKey: Redacted.make(secretKey),
})

const accounts = JSON.stringify({
  accounts: [
    { ...admin, admin: true },
    { ...limited, defaultTopicPerm: "DENY", defaultGroupPerm: "SUB", topicPerms: [`${permittedTopic}=PUB|SUB`] },
  ],
})

const auth = "org.apache.rocketmq.auth"
const aclSettings = {
  "4.9.3": { aclEnable: true },
  "5.5.1": {
    enableShutdownGracefully: true,
    shutdownWaitTimeSeconds: 600,
    authenticationEnabled: true,
    authenticationMetadataProvider: `${auth}.authentication.provider.LocalAuthenticationMetadataProvider`,
    authorizationEnabled: true,
    authorizationMetadataProvider: `${auth}.authorization.provider.LocalAuthorizationMetadataProvider`,
    initAuthenticationUser: JSON.stringify({ username: admin.accessKey, password: admin.secretKey }),
    innerClientAuthenticationCredentials: JSON.stringify(admin),
  },
}

const tlsSettings = {
  enable: true,
  "test.mode.enable": false,
  "server.mode": "enforcing",
  "server.certPath": "conf/server.pem",
  "server.keyPath": "conf/server.key",
  "server.need.client.auth": "require",
  "server.authClient": true,
  "server.trustCertPath": "conf/ca.pem",
  "client.certPath": "conf/server.pem",
  "client.keyPath": "conf/server.key",
}

/** RocketMQ 5 keeps its users in the broker's store, where only requests can put them. */
const createLimitedUser = (address: string) =>
  Effect.gen(function* () {
    const remoting = yield* RemotingClient
    const ask = Effect.fnUntraced(function* (code: number, extFields: Record<string, string>, body: object) {
      const command = Command.make({ code, extFields, body: Buffer.from(JSON.stringify(body)) })
      const reply = yield* remoting.invoke(address, command, { timeout: "60 seconds" })
      if (reply.code !== 0) return yield* Effect.die(new Error(`Request ${code} was refused: ${reply.remark}`))
    })
    const username = limited.accessKey
    const subject = `User:${username}`
    const entries = [`Topic:${permittedTopic}`, "Group:*"].map((resource) => ({
      resource,
      actions: resource.startsWith("Group") ? ["Sub"] : ["Pub", "Sub"],
      decision: "Allow",
    }))
    yield* ask(3001, { username }, { username, password: limited.secretKey, userType: "Normal" })
    yield* ask(3006, { subject }, { subject, policies: [{ entries }] })
  })

// On a loaded machine the NameServer can drop a broker for a while just after it has registered.
const brokerIsListed = RouteCache.use((routes) =>
  Effect.repeat(routes.cluster, { until: ({ length }) => length > 0, schedule: Schedule.spaced(200) }),
).pipe(Effect.timeout("90 seconds"))

/** Call `cluster.stop()` afterwards. */
export const startSecureCluster = async (version: Release): Promise<SecureCluster> => {
  const certificates = makeCertificates()
  const { ca, client, server } = certificates
  const cluster = await startCluster({
    version,
    brokers: 1,
    brokerConfig: aclSettings[version.startsWith("5") ? "5.5.1" : "4.9.3"],
    jvmFlags: Object.entries(tlsSettings).map(([name, value]) => `-Dtls.${name}=${value}`),
    files: {
      "conf/ca.pem": ca,
      "conf/server.pem": server.cert,
      "conf/server.key": server.key,
      "conf/plain_acl.yml": accounts,
    },
  })
  const tls = { ca, cert: client.cert, key: Redacted.make(client.key) }
  const options = {
    nameServers: cluster.nameServer,
    tls,
    credentials: redact(admin),
    requestTimeout: 30_000,
    silenceTimeout: 30_000,
  }
  const users = version === "5.5.1" ? createLimitedUser(cluster.broker("broker-a").address) : Effect.void
  const setUp = Effect.provide(Effect.andThen(users, brokerIsListed), RocketMQ.layer(options))
  await Effect.runPromise(Effect.onError(setUp, () => Effect.promise(cluster.stop)))
  return { cluster, certificates, tls, admin: redact(admin), limited: redact(limited) }
}
