import { readFileSync } from "node:fs"
import { expect, test } from "vitest"
import { Allocation } from "../../src/consumer/index.ts"

interface Vector {
  name: string
  strategy: "averagely" | "circle" | "consistentHash"
  topic: string
  queues: Array<[string, number]>
  clientIds: Array<string>
  result: Record<string, Array<[string, number]>>
}

const vectors: Array<Vector> = JSON.parse(readFileSync(new URL("../vectors/allocation.json", import.meta.url), "utf8"))
const strategies = { ...Allocation, circle: Allocation.byCircle }
const queuesOn = (brokerName: string, count: number, topic = "T") =>
  Array.from({ length: count }, (_, queueId) => ({ topic, brokerName, queueId }))
const names = (queues: ReturnType<Allocation.Allocation>) => queues.map((q) => `${q.brokerName}/${q.queueId}`)

test.for(vectors)("gives Java's result: $name", ({ clientIds, queues, result, strategy, topic }) => {
  const all = queues.map(([brokerName, queueId]) => ({ topic, brokerName, queueId }))
  for (const id of clientIds) {
    expect(strategies[strategy](all, clientIds, id).map((q) => [q.brokerName, q.queueId])).toEqual(result[id])
  }
})

test("a member that is listed twice takes both seats, and one that is not listed takes none", () => {
  expect(names(Allocation.averagely(queuesOn("b", 6), ["x", "y", "x"], "x"))).toEqual(["b/0", "b/1", "b/2", "b/3"])
  expect(names(Allocation.averagely(queuesOn("b", 6), ["x", "y", "x"], "y"))).toEqual(["b/4", "b/5"])
  expect(Allocation.averagely(queuesOn("b", 6), ["x"], "z")).toEqual([])
})

test("the ring hashes a topic's name with its namespace, as Java does", () => {
  const share = Allocation.consistentHash(queuesOn("b", 8, "plain"), ["c1", "c2", "c3"], "c2", () => "T")
  expect(names(share)).toEqual(["b/0", "b/3", "b/4", "b/7"])
})

test("machine room gives equal runs of its rooms' queues, then one each of the rest", () => {
  const queues = [...queuesOn("east@a", 5), ...queuesOn("west@a", 2), ...queuesOn("east", 2)]
  const share = (id: string) => names(Allocation.machineRoom(["east"])(queues, ["y", "x"], id))
  expect(share("x")).toEqual(["east@a/0", "east@a/1", "east@a/4"])
  expect(share("y")).toEqual(["east@a/2", "east@a/3"])
})

test("nearby keeps a room's queues in the room, and shares those of a room with no member", () => {
  const queues = ["east", "west", "north"].flatMap((room) => queuesOn(room, 2))
  const nearby = Allocation.nearby({ ofQueue: (q) => q.brokerName, ofClient: (id) => id.slice(0, 4) })
  expect(names(nearby(queues, ["east1", "west1"], "east1"))).toEqual(["east/0", "east/1", "north/0"])
  expect(names(nearby(queues, ["east1", "west1"], "west1"))).toEqual(["north/1", "west/0", "west/1"])
})

test("a fixed list takes those of its queues that exist, and still shares the retry topic", () => {
  const fixed = Allocation.fixed([...queuesOn("b", 1), ...queuesOn("gone", 1)])
  expect(names(fixed(queuesOn("b", 4), ["x", "y"], "y"))).toEqual(["b/0"])
  expect(names(fixed(queuesOn("b", 2, "%RETRY%g"), ["x", "y"], "y"))).toEqual(["b/1"])
})
