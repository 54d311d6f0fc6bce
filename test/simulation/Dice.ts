import type * as Random from "effect/Random"

export type Dice = ReturnType<typeof makeDice>

export const makeDice = (random: Random.Random) => {
  /** Both ends included. */
  const between = (least: number, most: number) => least + Math.floor(random.nextDoubleUnsafe() * (most - least + 1))
  return {
    between,
    chance: (probability: number) => random.nextDoubleUnsafe() < probability,
    pick: <const A>(choices: ReadonlyArray<A>) => choices[between(0, choices.length - 1)] as A,
  }
}
