import assert from "node:assert/strict"
import { test } from "vitest"
import { OpenRequest, OpenRequests } from "../../src/remoting/openRequests.ts"
import { forSeeds } from "../fuzz/dice.ts"

test("an id finds its own call until that ends, and never another", () =>
  forSeeds(30, (dice) => {
    const calls = new OpenRequests()
    const all: Array<OpenRequest> = []
    const open = new Set<OpenRequest>()
    for (let step = 0; step < 1000; step++) {
      const call = new OpenRequest(calls.freeId(), 0, 0, true, () => {})
      assert.ok(call.id > (all.at(-1)?.id ?? 0))
      calls.add(call)
      all.push(call)
      open.add(call)
      // Some stay for good, as long polls do, and some end twice.
      for (const ended of dice.list(6, () => dice.pick(all.slice(-20)))) {
        calls.remove(ended)
        open.delete(ended)
      }
    }
    for (const call of all) assert.equal(calls.get(call.id), open.has(call) ? call : undefined)
    assert.deepEqual([calls.toArray(), calls.size], [[...open], open.size])
  }))
