import { DateTime, Duration, Result, Schema } from "effect"
import { expect, test } from "vitest"
import * as Library from "../../src/index.ts"

const { BrokerError, ConnectionError } = Library

test("a server's remark cannot forge a log line, drive a terminal or fill the log", () => {
  const { message } = new BrokerError({ address: "a:1", code: 1, remark: `no\r\nINFO \x1b[2J${"x".repeat(1e6)}` })
  expect(message).toMatch(/^a:1 refused the request with code 1: no INFO \[2Jx{1,2000}$/)
})

test("a name with several dead addresses shows each cause", () => {
  const cause = new AggregateError([new Error("ECONNREFUSED ::1"), new Error("ECONNREFUSED 127.0.0.1")])
  expect(new ConnectionError({ address: "localhost:1", notSent: true, cause }).message).toContain(
    "Cannot connect to localhost:1 (ECONNREFUSED ::1, ECONNREFUSED 127.0.0.1)",
  )
})

const address = "a:1"
const cause = Object.assign(new Error("no such host"), { code: "ENOTFOUND", password: "hunter2" })
const lost = new ConnectionError({ address, notSent: true, cause })
const attempts = [{ address, cause: lost }]
const result = {
  messageId: "m",
  offsetMessageId: "o",
  queue: { topic: "t", brokerName: "b", queueId: 0 },
  queueOffset: 7,
}
const sendError = (mayBeStored: boolean) =>
  new Library.SendError({ topic: "t", messageId: "m", reason: "late", attempts, mayBeStored })
const partial = [
  { at: DateTime.makeUnsafe(5), body: Buffer.from("x"), tag: undefined, properties: { time: "1", bytes: "2" } },
]
const errors = [
  lost,
  sendError(true),
  new Library.InvalidConfigError({ field: "f", reason: "r", cause: 5n }),
  new Library.InvalidNameError({ field: "topic", value: "v", reason: "r" }),
  new Library.InvalidMessageError({ field: "f", reason: "r", cause: undefined }),
  new Library.DuplicateGroupError({ role: "consumer", group: "g" }),
  new Library.RequestTimeoutError({ address, timeoutMillis: 1.5 }),
  new Library.ProtocolError({ address, cause: new AggregateError([cause, "two"]) }),
  new Library.ClientClosedError(),
  new Library.AccessDeniedError({ address, code: 16, remark: "no" }),
  new BrokerError({ address, code: 1, remark: "no" }),
  new Library.NameServerUnavailableError({ attempts }),
  new Library.TopicNotFoundError({ topic: "t" }),
  new Library.NotDurableError({ status: "FlushDiskTimeout", result }),
  new Library.UnsupportedFeatureError({ feature: "f", address, advice: "a" }),
  new Library.BatchSendError({ results: [Result.succeed(result), Result.fail(sendError(false))] }),
  new Library.ReplyTimeoutError({ topic: "t", timeoutMillis: 1 }),
  new Library.TransactionTimeoutError({ messageId: "m", timeoutMillis: 1 }),
  new Library.BrokerNotReadyError({ reason: "r" }),
  new Library.IncompleteError({
    operation: "o",
    partial,
    outcomes: [
      { server: "b", address: undefined, error: lost },
      { server: "c", address, error: undefined },
    ],
  }),
  new Library.GroupNotFoundError({ group: "g" }),
  new Library.MessageNotFoundError({ id: "i", reason: "r" }),
  new Library.UnsafeOperationError({ operation: "o", reason: "r" }),
]

const overTheWire = <A>(schema: Schema.Codec<A, unknown>, value: A) => {
  const codec = Schema.fromJsonString(Schema.toCodecJson(schema))
  const text = Schema.encodeSync(codec)(value)
  expect(text).not.toContain("hunter2")
  return Schema.decodeSync(codec)(text)
}

test("every error makes the round trip through its Schema and through the union, and has a guard", () => {
  const classes = Object.entries(Library).filter(
    ([name, value]) => /^[A-Z].*Error$/.test(name) && "prototype" in value && value.prototype instanceof Error,
  )
  expect(errors.map(({ _tag }) => _tag).toSorted()).toEqual(classes.map(([name]) => name).toSorted())
  for (const error of errors) {
    const own = error.constructor as unknown as Schema.Codec<typeof error, unknown>
    for (const back of [overTheWire(own, error), overTheWire(Library.RocketMQError, error)]) {
      expect([back.constructor, back.message]).toEqual([error.constructor, error.message])
      expect([Schema.is(own)(back), Library.isRocketMQError(back)]).toEqual([true, true])
      if (back._tag === "IncompleteError") expect(back.partial).toStrictEqual(partial)
    }
  }
  expect([cause, { _tag: "SendError" }, null].filter(Library.isRocketMQError)).toEqual([])
  const later = new Library.Consumer.RetryLater({ delay: Duration.seconds(3) })
  expect(overTheWire(Library.Consumer.RetryLater, later).message).toBe(later.message)
})

test("a send's error says whether sending again is safe", () => {
  const batch = (...results: ReadonlyArray<Result.Result<typeof result, Library.SendFailure>>) =>
    new Library.BatchSendError({ results })
  const [failed, unknown] = [Result.fail(sendError(false)), Result.fail(sendError(true))]
  const safe = [sendError(false), batch(failed, failed), new Library.TopicNotFoundError({ topic: "t" })]
  const unsafe = [
    sendError(true),
    batch(failed, unknown),
    batch(failed, Result.succeed(result)),
    new Library.NotDurableError({ status: "FlushDiskTimeout", result }),
    new Library.ReplyTimeoutError({ topic: "t", timeoutMillis: 1 }),
  ]
  expect([...safe, ...unsafe].filter(Library.isSafeToResend)).toEqual(safe)
})
