import { randomInt, randomUUID } from "node:crypto"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { projectRoot } from "../test/real/support/Jars.ts"

const pick = <A>(...choices: ReadonlyArray<A>): A => choices[randomInt(choices.length)] as A

const makeItem = () => ({ sku: `SKU-${randomInt(100_000)}`, quantity: randomInt(1, 9), cents: randomInt(99, 50_000) })

const makeOrder = (size: number): string => {
  const order = {
    id: randomUUID(),
    customer: `c-${randomInt(1_000_000)}`,
    status: pick("placed", "paid", "shipped"),
    city: pick("Hangzhou", "Lyon", "Osaka", "Recife", "Pune"),
    placedAt: Date.now() - randomInt(86_400_000),
    gift: pick(true, false),
    items: [makeItem()],
  }
  // An item takes about 47 bytes.
  const more = Math.round((size - JSON.stringify(order).length) / 47)
  return JSON.stringify({ ...order, items: [...order.items, ...Array.from({ length: Math.max(more, 0) }, makeItem)] })
}

/** Writes orders of about this many bytes, which are new in each run, and returns the file's name. */
export const writeOrders = (size: number): string => {
  const file = join(projectRoot, ".bench", `orders-${size}.jsonl`)
  writeFileSync(file, Array.from({ length: size > 10_000 ? 64 : 10_000 }, () => makeOrder(size)).join("\n"))
  return file
}
