import assert from "node:assert/strict"
import { test } from "vitest"
import { Fifo } from "../../src/runtime/fifo.ts"
import { Roster } from "../../src/runtime/roster.ts"
import { forSeeds } from "../fuzz/dice.ts"

test("a Roster holds what a Set would, in the same order", () =>
  forSeeds(50, (dice) => {
    const roster = new Roster<object>()
    const model = new Set<object>()
    const add = (item: object) => {
      model.add(item)
      return { item, place: roster.add(item) }
    }
    const added = [add({ step: 0 })]
    for (let step = 1; step < 200; step++) {
      const kind = dice.below(5)
      if (kind === 0) {
        const [first] = model
        model.delete(first!)
        assert.equal(roster.shift(), first)
      } else if (kind < 3) {
        // Often one that has left already.
        const { item, place } = dice.pick(added.slice(-12))
        roster.remove(place)
        model.delete(item)
      } else {
        added.push(add({ step }))
      }
      assert.deepEqual([roster.toArray(), roster.size, roster.first], [[...model], model.size, [...model][0]])
    }
  }))

test("a Fifo holds what an array would, whether it runs empty or grows long", () =>
  forSeeds(20, (dice) => {
    const fifo = new Fifo<number>()
    const model: Array<number> = []
    let next = 0
    for (let round = 0; round < 30; round++) {
      const most = dice.pick([3, 3000])
      for (let count = dice.below(most); count > 0; count--) fifo.push(model[model.push(next++) - 1]!)
      for (let count = dice.below(most); count > 0; count--) assert.equal(fifo.shift(), model.shift())
      assert.deepEqual(
        [[...fifo], fifo.size, fifo.at(1), fifo.at(model.length)],
        [model, model.length, model[1], undefined],
      )
    }
  }))
