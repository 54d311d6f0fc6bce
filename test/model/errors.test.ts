import { expect, test } from "vitest"
import { BrokerError, ConnectionError } from "../../src/index.ts"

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
