import { describe, expect, it } from "@effect/vitest"
import { type Duration, Effect, Exit, Fiber, Redacted, Scope, Stream } from "effect"
import { TestClock } from "effect/testing"
import { type ClientOptions, Command, type RemotingError, ResponseCode } from "../../src/index.ts"
import { encodeFrame, FrameFlag } from "../../src/protocol/Frame.ts"
import { sign } from "../../src/protocol/signature.ts"
import { probe } from "../../src/remoting/RemotingClient.ts"
import { makeWire, settle } from "./wire.ts"

const setUp = Effect.fnUntraced(function* (options?: Partial<ClientOptions>) {
  const wire = yield* makeWire(options)
  const fork = (code: number, timeout: Duration.Input = "1 hour", address = "a:1") =>
    Effect.forkChild(wire.remoting.invoke(address, Command.make({ code }), { timeout }), { startImmediately: true })
  const start: typeof fork = (...args) => Effect.tap(fork(...args), () => settle)
  const codes = (index = 0) => wire.ends[index]?.writes.map((frames) => frames.map(({ code }) => code))
  const events: Array<string> = []
  yield* Stream.runForEach(wire.remoting.connections, ({ _tag }) => Effect.sync(() => events.push(_tag))).pipe(
    Effect.forkChild({ startImmediately: true }),
  )
  return { ...wire, codes, events, fork, start }
})

const failure = <A>(fiber: Fiber.Fiber<A, RemotingError>) => Effect.flip(Fiber.join(fiber))
const pass = (time: Duration.Input) => Effect.andThen(TestClock.adjust(time), settle)

describe("requests", () => {
  it.effect("share one connection per address, and each gets its own reply in any order", () =>
    Effect.gen(function* () {
      const { ends, start } = yield* setUp()
      const fibers = [yield* start(1), yield* start(2), yield* start(3)]
      yield* start(4, "1 hour", "b:1")
      expect(ends.map(({ address }) => address)).toEqual(["a:1", "b:1"])
      for (const frame of ends[0]!.frames().toReversed()) ends[0]!.reply(frame, { remark: `to ${frame.code}` })
      expect((yield* Fiber.joinAll(fibers)).map(({ remark }) => remark)).toEqual(["to 1", "to 2", "to 3"])
    }),
  )

  it.effect("of one tick go out in one write", () =>
    Effect.gen(function* () {
      const { codes, fork, start } = yield* setUp()
      yield* start(1)
      yield* Effect.all([fork(2), fork(3), fork(4)])
      yield* settle
      expect(codes()).toEqual([[1], [2, 3, 4]])
    }),
  )

  it.effect("wait while the socket is full, and one that times out meanwhile is never sent", () =>
    Effect.gen(function* () {
      const { codes, ends, remoting, start } = yield* setUp()
      yield* start(1)
      ends[0]!.full = true
      yield* start(2)
      const late = yield* start(3, 100)
      const oneway = yield* Effect.forkChild(remoting.oneway("a:1", Command.make({ code: 4 })))
      yield* pass(100)
      expect(yield* failure(late)).toMatchObject({ _tag: "RequestTimeoutError", notSent: true })
      expect([codes(), oneway.pollUnsafe()]).toEqual([[[1], [2]], undefined])
      ends[0]!.drain()
      yield* Fiber.join(oneway)
      expect(ends[0]!.writes[2]).toMatchObject([{ code: 4, flag: FrameFlag.Oneway }])
    }),
  )

  it.effect("time out each at its own deadline, and a late reply harms nothing", () =>
    Effect.gen(function* () {
      const { ends, start } = yield* setUp()
      const [slow, quick] = [yield* start(1, 1500), yield* start(2, 500)]
      yield* pass(499)
      expect(quick.pollUnsafe()).toBeUndefined()
      yield* pass(1)
      const caught = Effect.catchTag(Fiber.join(quick), "RequestTimeoutError", (error) => Effect.succeed(error.message))
      expect(yield* caught).toContain("a:1 did not answer within 500 ms")
      ends[0]!.reply(ends[0]!.frames()[1])
      yield* pass(999)
      expect(slow.pollUnsafe()).toBeUndefined()
      yield* pass(1)
      expect(yield* failure(slow)).toMatchObject({ timeoutMillis: 1500, notSent: false })
      expect(ends[0]!.released).toBe(false)
    }),
  )

  it.effect("are limited to 65,536 at once, and interrupting one frees its slot", () =>
    Effect.gen(function* () {
      const { codes, fork, start } = yield* setUp()
      const first = yield* start(1)
      for (let count = 1; count < 65_536; count++) yield* fork(2)
      expect((yield* failure(yield* start(3))).message).toContain("65536 requests are already waiting")
      yield* Fiber.interrupt(first)
      yield* start(4)
      expect(codes()?.at(-1)).toEqual([4])
    }),
  )

  it.effect("that are interrupted before their write are never sent", () =>
    Effect.gen(function* () {
      const { codes, fork, start } = yield* setUp()
      yield* Fiber.interrupt(yield* fork(1))
      yield* start(2)
      expect(codes()).toEqual([[2]])
    }),
  )

  it.effect("that are too large fail alone", () =>
    Effect.gen(function* () {
      const { ends, remoting, start } = yield* setUp()
      yield* start(1)
      const error = yield* Effect.flip(remoting.oneway("a:1", Command.make({ code: 2, body: Buffer.alloc(16 << 20) })))
      expect([error.message, ends[0]!.released]).toEqual([expect.stringContaining("16 MiB"), false])
    }),
  )
})

describe("a connection", () => {
  it.effect("that closes fails its requests at once, says which were sent, and is replaced on demand", () =>
    Effect.gen(function* () {
      const { codes, ends, events, fork, start } = yield* setUp()
      const [sent, unsent] = [yield* start(1), yield* fork(2)]
      ends[0]!.close()
      const caught = Effect.catchTag(Fiber.join(sent), "ConnectionError", (error) => Effect.succeed(error.message))
      expect(yield* caught).toContain("Lost the connection to a:1 (reset)")
      expect(yield* failure(unsent)).toMatchObject({ _tag: "ConnectionError", notSent: true })
      yield* start(3)
      expect([ends[0]!.released, codes(1), events]).toEqual([true, [[3]], ["Opened", "Closed", "Opened"]])
    }),
  )

  it.effect("that cannot be made is tried again by the next request", () =>
    Effect.gen(function* () {
      const { codes, events, start, state } = yield* setUp()
      state.connecting = "fails"
      expect((yield* failure(yield* start(1))).message).toContain("Cannot connect to a:1 (refused)")
      state.connecting = "hangs"
      const hung = yield* start(2)
      yield* pass("3 seconds")
      expect((yield* failure(hung)).message).toContain("no answer in 3000 ms")
      state.connecting = "succeeds"
      yield* start(3)
      expect([codes(), events]).toEqual([[[3]], ["Opened"]])
    }),
  )

  it.effect("that gets bad bytes closes, and no other does", () =>
    Effect.gen(function* () {
      const { ends, start } = yield* setUp()
      const [harmed, other] = [yield* start(1), yield* start(2, "1 hour", "b:1")]
      ends[0]!.push(Buffer.from("SSH-2.0-OpenSSH"))
      const caught = Effect.catchTag(Fiber.join(harmed), "ProtocolError", (error) => Effect.succeed(error.message))
      expect(yield* caught).toMatch(/Cannot understand a:1: .* not RocketMQ/)
      ends[1]!.reply(ends[1]!.frames()[0])
      yield* Fiber.join(other)
      expect(ends.map(({ released }) => released)).toEqual([true, false])
    }),
  )

  it.effect("that owes a reply is probed, kept while it answers probes, and dropped once it is silent", () =>
    Effect.gen(function* () {
      const { ends, start } = yield* setUp()
      const longPoll = yield* start(11)
      for (let round = 1; round <= 5; round++) {
        yield* pass(1400)
        expect(ends[0]!.frames()[round]?.code).toBe(probe.code)
        ends[0]!.reply(ends[0]!.frames()[round])
      }
      yield* pass(1400)
      yield* pass(2099)
      expect(longPoll.pollUnsafe()).toBeUndefined()
      yield* pass(1)
      expect((yield* failure(longPoll)).message).toContain("silent for 3500 ms")
      expect(ends[0]!.released).toBe(true)
    }),
  )

  it.effect("that is dropped again and again is replaced ten times a second, after a burst", () =>
    Effect.gen(function* () {
      const { ends, start } = yield* setUp()
      for (let count = 0; count < 25; count++) {
        yield* start(1)
        ends.at(-1)!.close()
      }
      expect(ends).toHaveLength(21)
      yield* pass(100)
      expect(ends).toHaveLength(22)
    }),
  )

  it.effect("that is silent is dropped even when every request on it times out first", () =>
    Effect.gen(function* () {
      const { ends, start } = yield* setUp()
      yield* start(1, 1000)
      for (let second = 0; second < 5; second++) yield* pass("1 second")
      expect(ends[0]!.released).toBe(true)
    }),
  )

  it.effect("that owes nothing is left alone", () =>
    Effect.gen(function* () {
      const { codes, ends, start } = yield* setUp()
      yield* start(1)
      ends[0]!.reply(ends[0]!.frames()[0])
      yield* pass("2 hours")
      expect([codes(), ends[0]!.released]).toEqual([[[1]], false])
    }),
  )

  it.effect("that says GO_AWAY is replaced at once and closed when idle, and the request is resent once", () =>
    Effect.gen(function* () {
      const { codes, ends, events, start } = yield* setUp()
      const [running, refused] = [yield* start(1), yield* start(2)]
      ends[0]!.reply(ends[0]!.frames()[1], { code: ResponseCode.GoAway })
      yield* settle
      expect([codes(1), ends[0]!.released, events]).toEqual([[[2]], false, ["Opened", "Closed", "Opened"]])
      ends[1]!.reply(ends[1]!.frames()[0], { code: ResponseCode.GoAway })
      ends[0]!.reply(ends[0]!.frames()[0])
      expect((yield* Fiber.joinAll([running, refused])).map(({ code }) => code)).toEqual([0, ResponseCode.GoAway])
      yield* settle
      expect([ends.map(({ released }) => released), events.length]).toEqual([[true, false], 3])
    }),
  )

  it.effect("ends with the client, as do requests in flight, about to connect and yet to come", () =>
    Effect.gen(function* () {
      const scope = yield* Scope.make()
      const { ends, fork, start } = yield* Scope.provide(setUp(), scope)
      const fibers = [yield* start(1), yield* fork(2, "1 hour", "b:1")]
      yield* Scope.close(scope, Exit.void)
      for (const fiber of [...fibers, yield* start(3)]) {
        const caught = Effect.catchTag(Fiber.join(fiber), "ClientClosedError", (error) => Effect.succeed(error.message))
        expect(yield* caught).toContain("is closed")
      }
      expect(ends.map(({ released }) => released)).toEqual([true])
    }),
  )
})

it.effect("a broker's request is answered by its handler while that is served, and never taken for a reply", () =>
  Effect.gen(function* () {
    const { ends, remoting, start } = yield* setUp()
    const own = yield* start(1)
    const ask = Effect.fnUntraced(function* (code: number, flag: number = FrameFlag.Request) {
      const [{ opaque } = { opaque: 0 }, ...earlier] = ends[0]!.frames()
      ends[0]!.push(encodeFrame(Command.make({ code }), opaque, flag))
      yield* settle
      const answers = ends[0]!.frames().slice(1 + earlier.length)
      for (const answer of answers) expect(answer).toMatchObject({ opaque, flag: FrameFlag.Reply })
      return answers.map((answer) => `${answer.code} ${answer.remark}`)
    })
    let calls = 0
    yield* Effect.gen(function* () {
      yield* remoting.serve(40, () => Effect.undefined)
      yield* remoting.serve(40, (_, from) => Effect.succeed(Command.make({ code: 0, remark: `${from} ${++calls}` })))
      yield* remoting.serve(41, () => Effect.die("broken"))
      expect(yield* ask(40, FrameFlag.Oneway)).toEqual([])
      expect(yield* ask(40)).toEqual(["0 a:1 2"])
      expect(yield* ask(41)).toEqual(["1 the client could not handle this request"])
    }).pipe(Effect.scoped)
    expect(yield* ask(40)).toEqual(["3 request type 40 not supported"])
    expect(own.pollUnsafe()).toBeUndefined()
  }),
)

describe("signing", () => {
  const account = (secret: string) => ({ accessKey: "user", secretKey: Redacted.make(secret) })

  it.effect("covers what the hook and the namespace add, with the credentials of the moment", () =>
    Effect.gen(function* () {
      let secret = "old"
      const { ends, start } = yield* setUp({
        namespaceV2: "dev",
        credentials: Effect.sync(() => account(secret)),
        requestHook: (to, command, next) =>
          Effect.map(next({ ...command, extFields: { to } }), (reply) => ({ ...reply, remark: "seen" })),
      })
      const first = yield* start(1)
      secret = "new"
      yield* start(1)
      const whole = Command.make({ code: 1, extFields: { to: "a:1", ns: "dev", nsd: "true" } })
      const expected = ["old", "new"].map((key) => sign(whole, account(key)).extFields)
      expect(ends[0]!.frames().map(({ extFields }) => extFields)).toEqual(expected)
      ends[0]!.reply(ends[0]!.frames()[0])
      expect((yield* Fiber.join(first)).remark).toBe("seen")
    }),
  )

  it.effect.each([
    [Effect.fail("vault is sealed"), "vault is sealed"],
    [Effect.never, "timed out"],
  ] as const)("sends nothing when the credentials do not load (%#)", ([credentials, reason]) =>
    Effect.gen(function* () {
      const { ends, start } = yield* setUp({ credentials })
      const fiber = yield* start(1)
      yield* pass("3 seconds")
      expect((yield* failure(fiber)).message).toMatch(new RegExp(`the credentials did not load: .*${reason}`))
      expect(ends).toEqual([])
    }),
  )
})
