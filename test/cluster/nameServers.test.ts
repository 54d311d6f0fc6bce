import { expect, it } from "@effect/vitest"
import { Effect, Layer } from "effect"
import { TestClock } from "effect/testing"
import { createServer } from "node:http"
import { Command, RemotingClient, RocketMQ, RouteCache } from "../../src/index.ts"
import { listening } from "../remoting/loopback.ts"

const clientOf = Effect.fnUntraced(function* (page: { status: number; body: string }) {
  const address = yield* listening(createServer((_, response) => response.writeHead(page.status).end(page.body)))
  const agreeable = RemotingClient.layerFromHandler(() => Effect.succeed(Command.make({ code: 0 })))
  return RocketMQ.layer({ nameServers: { url: `http://${address}/list?token=hunter2` } }, { RemotingClient: agreeable })
})

/** Waits for real I/O while the clock stands still. */
const until = <A, R>(effect: Effect.Effect<A, never, R>, holds: (value: A) => boolean) =>
  Effect.gen(function* () {
    for (;;) {
      const value = yield* effect
      if (holds(value)) return value
      yield* TestClock.withLive(Effect.sleep(5))
    }
  })

it.effect("a list from a URL is read again every 2 minutes, and the last good one is kept", () =>
  Effect.gen(function* () {
    const page = { status: 200, body: "a:1;b:2\r\n" }
    const list = RouteCache.use((routes) => routes.nameServers)
    yield* Effect.gen(function* () {
      page.status = 503
      yield* TestClock.adjust("2 minutes")
      const { problems } = yield* until(RocketMQ.health, ({ ok }) => !ok)
      expect([problems[0]?.message, yield* list]).toEqual([expect.stringContaining("status 503"), ["a:1", "b:2"]])
      Object.assign(page, { status: 200, body: "c:3" })
      yield* TestClock.adjust("2 minutes")
      yield* until(RocketMQ.health, ({ ok }) => ok)
      expect(yield* list).toEqual(["c:3"])
    }).pipe(Effect.provide(yield* clientOf(page)))
  }),
)

it.effect.each([
  [404, "", "HTTP status 404"],
  [200, "<html>Sign in</html>", "is not an address"],
  [200, " ".repeat(60_000), "give at least one"],
  [200, "a;".repeat(40_000), "over 64 KiB"],
] as const)("a URL that serves no list fails the start, and its query stays private (%#)", ([status, body, reason]) =>
  Effect.gen(function* () {
    const { message } = yield* Effect.flip(Layer.build(yield* clientOf({ status, body })))
    expect(message).toContain(reason)
    expect(message).not.toContain("hunter2")
  }),
)
