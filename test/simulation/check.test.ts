import { expect, it } from "vitest"
import { check } from "./check.ts"
import type { Fact, History } from "./History.ts"

const copy = (id: number, offset = id, queue = "broker-a/orders/0") => ({ id, offset, queue, place: `broker-a/${id}` })

const sent = (id: number, stored = true): Array<Fact> => [
  { type: "call", id, process: "producer", mode: "send", key: "k" },
  { type: "promise", id, stored },
  { type: "return", id, outcome: "" },
]
const start = (id: number, process = "one", run = id): Fact => ({
  type: "start",
  run,
  group: "g",
  process,
  copies: [copy(id)],
})
const end = (run: number, handled = true): Fact => ({ type: "end", run, handled })
const commit = (offset: number): Fact => ({ type: "commit", group: "g", queue: "broker-a/orders/0", offset })
const both = [...sent(0), ...sent(1)]
const inTurn = [start(0), end(0), start(1), end(1)]
const overlapping = [start(0), start(0, "two", 9), end(9), ...inTurn.slice(1)]

const rulesBroken = (facts: ReadonlyArray<Fact>, changes: Partial<History> = {}) =>
  check({
    events: facts.map((fact, index) => ({ ...fact, at: index * 1000 })),
    groups: [{ name: "g", delivery: "cluster", ordered: true }],
    stored: [copy(0), copy(1)],
    deadLetters: {},
    members: {},
    steadyProducers: ["producer"],
    ...changes,
  }).map(({ rule }) => rule)

it("passes duplicates, dead letters, and an overlap after a broker's restart", () => {
  expect(rulesBroken([...both, ...inTurn, commit(2), ...inTurn])).toEqual([])
  const buried: Array<Fact> = [start(0), end(0, false), { type: "sentBack", group: "g", place: "broker-a/0" }]
  expect(rulesBroken([...both, ...buried, start(1), end(1), commit(2)], { deadLetters: { g: [0] } })).toEqual([])
  expect(rulesBroken([...both, { type: "brokerStart", broker: "broker-a" }, ...overlapping])).toEqual([])
})

it("excuses only what an operator destroyed, and what a new owner could not know to be new", () => {
  const queue = "broker-a/orders/0"
  const cut: Fact = { type: "cut", destroyed: [7], reused: { [queue]: [0, 1] } }
  const takeOver = (isPastEnd: boolean): Fact => ({ type: "takeOver", group: "g", queue, isPastEnd })
  const rules = (facts: Array<Fact>) => rulesBroken([...sent(7), ...both, ...facts, start(1), end(1)])
  expect(rules([cut, takeOver(false)])).toEqual([])
  expect(rules([cut])).toEqual(["never handled"])
  expect(rules([cut, takeOver(true)])).toEqual(["never handled"])
  expect(rules([takeOver(false), cut])).toEqual(["never handled"])
  expect(rules([start(0), end(0)])).toEqual(["lost"])
})

it("owes a new tag from a deploy on, unless its broker did not list the new member", () => {
  const groups = [{ name: "g", delivery: "cluster", ordered: false, tags: ["paid"] }] as const
  const deploy: Fact = { type: "deploy", group: "g" }
  const rules = (facts: Array<Fact>) => rulesBroken(facts, { groups, stored: [{ ...copy(0), tag: "refunded" }] })
  expect(rules([...sent(0), deploy])).toEqual([])
  expect(rules([deploy, ...sent(0)])).toEqual(["never handled"])
  expect(rules([deploy, ...sent(0), { type: "unseen", group: "g", broker: "broker-a" }])).toEqual([])
  expect(rules([deploy, ...sent(0), { type: "unseen", group: "g", broker: "broker-b" }])).toEqual(["never handled"])
})

it("passes a gap in an ordered batch only where the message is dead-lettered", () => {
  const batch = (run: number, ids: Array<number>) => ({ ...start(run), copies: ids.map((id) => copy(id)) })
  const rules = (between: Array<Fact>) =>
    rulesBroken([...both, ...sent(2), batch(8, [0, 1, 2]), end(8, false), ...between, batch(9, [0, 2]), end(9)], {
      stored: [copy(0), copy(1), copy(2)],
      deadLetters: { g: [1] },
    })
  expect(rules([{ type: "sentBack", group: "g", place: "broker-a/1" }])).toEqual(["needless dead letter"])
  expect(rules([])).toEqual(["handled out of order", "needless dead letter"])
})

it.each<[string, Array<Fact>, Partial<History>?]>([
  ["lost", [...both, ...inTurn], { stored: [copy(0)] }],
  ["never handled", [...both, start(0), end(0), start(1), end(1, false)]],
  ["stored after all", [...sent(0), ...sent(1, false), ...inTurn]],
  ["stored out of order", [...sent(1), ...sent(0), ...inTurn]],
  ["stored out of order", [sent(5)[0]!, ...both, ...sent(5, false).slice(1), ...inTurn]],
  ["key moved", [...both, ...inTurn], { stored: [copy(0), copy(1, 0, "broker-b/orders/0")] }],
  ["early commit", [...both, start(0), commit(1), ...inTurn.slice(1)]],
  ["handled out of order", [...both, start(1), end(1), ...inTurn]],
  ["handled at once", [...both, ...overlapping]],
  ["call never ended", [...both.slice(0, -1), ...inTurn]],
  ["defect", [...both, ...inTurn, { type: "defect", text: "" }]],
])("finds: %s", (rule, facts, changes) => {
  expect(new Set(rulesBroken(facts, changes))).toEqual(new Set([rule]))
})
