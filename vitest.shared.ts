import { fileURLToPath } from "node:url"

const source = (file: string): string => fileURLToPath(new URL(`src/${file}`, import.meta.url))

/** The package's own names, as in tsconfig.json, whose `paths` do not reach the blocks of a Markdown page. */
export const alias = [
  { find: /^effect-rocketmq$/, replacement: source("index.ts") },
  { find: /^effect-rocketmq\/sql$/, replacement: source("sql/index.ts") },
  { find: /^effect-rocketmq\/testing$/, replacement: source("testing/index.ts") },
]

// Vitest prints failures with Map.groupBy, which Node 20 lacks. Only the main process loads this file, so that code under
// test still meets Node 20 as it is.
if (!("groupBy" in Map)) {
  const groupBy = <A, K>(items: Iterable<A>, keyOf: (item: A) => K): Map<K, Array<A>> => {
    const groups = new Map<K, Array<A>>()
    for (const item of items) {
      const key = keyOf(item)
      groups.set(key, [...(groups.get(key) ?? []), item])
    }
    return groups
  }
  Object.assign(Map, { groupBy })
}
