import { Effect, Layer } from "effect"
import { expect, test } from "vitest"
import { ClientConfig, type ClientOptions, Namespace } from "../../src/index.ts"
import { vectors } from "../vectors/load.ts"

const namespaceOf = (options: ClientOptions) =>
  Effect.runSync(Effect.provide(Namespace, Layer.provide(Namespace.layer, ClientConfig.layer(options))))

// Where the versions differ, 5.5.1 knows more system topics.
const newest = vectors("namespace", "resource").filter(({ versions }) => versions.includes("5.5.1"))

test.each(newest)("$name", ({ namespace, resource, unwrapped, wrapped }) => {
  const { unwrap, wrap } = namespaceOf({ nameServers: "127.0.0.1", namespace })
  expect([wrap(resource), unwrap(resource)]).toEqual([wrapped, unwrapped])
})

test.each(vectors("namespace", "endpoint"))("$name", ({ endpoint, namespace }) => {
  expect(namespaceOf({ nameServers: endpoint }).wrap("t")).toBe(namespace === null ? "t" : `${namespace}%t`)
})

test("the option wins over the endpoint", () => {
  expect(namespaceOf({ nameServers: "MQ_INST_1_a.mq.example.com:80", namespace: " dev " }).wrap("t")).toBe("dev%t")
})
