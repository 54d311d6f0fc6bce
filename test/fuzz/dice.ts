/** `npm run test:fuzz` multiplies every count of rounds by this. */
const scale = Number(process.env.FUZZ_SCALE ?? 1)
const firstSeed = Number(process.env.FUZZ_SEED ?? 1)

// Lengths and separators at which parsers go wrong.
const edges = [0, 1, 2, 0x7f, 0x80, 0xff, 0x7fff, 0xffff, 0xffffff, 0x7fffffff, 0x80000000, 0xffffffff]
const pieces = [
  "a",
  "Z",
  "0",
  " ",
  "é",
  "订",
  "🚀",
  '"',
  "\\",
  "{",
  "}",
  "[",
  "]",
  ":",
  ",",
  "$",
  ".",
  "\n",
  "__proto__",
]
const tokens = [...pieces, "\x01", "\x02", "null", "-1", "1e999", "9007199254740993", `{"$ref":"$"}`, "2147483647"]

export type Dice = ReturnType<typeof makeDice>

const makeDice = (seed: number) => {
  let state = Math.imul(seed, 0x9e3779b1) || 1
  const below = (limit: number): number => {
    state ^= state << 13
    state ^= state >>> 17
    state ^= state << 5
    return Math.floor(((state >>> 0) / 2 ** 32) * limit)
  }
  const pick = <A>(items: ReadonlyArray<A>): A => items[below(items.length)]!
  const list = <A>(most: number, item: () => A): Array<A> => Array.from({ length: below(most + 1) }, item)
  const bytes = (most: number): Buffer => Buffer.from(list(most, () => below(256)))

  const damageOnce = (input: Buffer): Buffer => {
    const at = below(input.length + 1)
    const splice = (dropped: number, added: Uint8Array): Buffer =>
      Buffer.concat([input.subarray(0, at), added, input.subarray(at + dropped)])
    const edge = Buffer.alloc(4)
    edge.writeUInt32BE(pick(edges))
    return pick([
      () => splice(1, Buffer.of((input[at] ?? 0) ^ (1 << below(8)))),
      () => splice(4, edge),
      () => splice(2, edge.subarray(2)),
      () => splice(below(3), Buffer.from(pick(tokens))),
      () => splice(below(16), bytes(16)),
      () => splice(0, input.subarray(below(input.length)).subarray(0, 64)),
      () => input.subarray(0, at),
    ])()
  }

  return {
    below,
    pick,
    list,
    bytes,
    int32: (): number => (below(2) ? pick(edges) : below(2 ** 32)) | 0,
    /** Never empty, and with no property separator. */
    text: (): string => [pick(pieces), ...list(6, () => pick(pieces))].join(""),
    token: (): string => pick(tokens),
    damage: (input: Buffer): Buffer => list(2, () => 0).reduce(damageOnce, damageOnce(input)),
    /** The same bytes in random pieces. */
    split: (input: Buffer): Array<Buffer> => {
      const cuts = [0, ...list(5, () => below(input.length + 1)).toSorted((a, b) => a - b)]
      return cuts.map((cut, index) => input.subarray(cut, cuts[index + 1]))
    },
  }
}

/** Runs a check once per seed. A failure names its seed: `FUZZ_SEED=n` starts there. */
export const forSeeds = async (rounds: number, check: (dice: Dice) => unknown): Promise<void> => {
  for (let seed = firstSeed; seed < firstSeed + rounds * scale; seed++) {
    try {
      await check(makeDice(seed))
    } catch (cause) {
      throw new Error(`Failed with FUZZ_SEED=${seed}`, { cause })
    }
  }
}
