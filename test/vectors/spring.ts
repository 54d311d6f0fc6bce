/** The values of `test/real/spring/Shop.java`, with the Schemas that docs/java.md gives for their types. */
import { BigDecimal, DateTime, Schema } from "effect"

export const Order = Schema.Struct({
  id: Schema.BigInt,
  small: Schema.BigInt,
  count: Schema.Int,
  weight: Schema.Number,
  gift: Schema.Boolean,
  amount: Schema.BigDecimal,
  fee: Schema.BigDecimal,
  serial: Schema.BigInt,
  customer: Schema.String,
  note: Schema.optional(Schema.NullOr(Schema.String)),
  status: Schema.Literals(["NEW", "PAID"]),
  token: Schema.String,
  seal: Schema.Uint8Array,
  created: Schema.Date,
  paidAt: Schema.DateTimeUtc,
  day: Schema.String,
  local: Schema.String,
  items: Schema.Array(Schema.BigInt),
  taxes: Schema.Record(Schema.String, Schema.BigDecimal),
})

export const order: typeof Order.Type = {
  id: 1874512345678901249n,
  small: 42n,
  count: 3,
  weight: 0.1,
  gift: true,
  amount: BigDecimal.make(1234567890123456789n, 2),
  fee: BigDecimal.make(1n, 1),
  serial: 123456789012345678901234567890n,
  customer: "张伟 🚀",
  note: null,
  status: "PAID",
  token: "123e4567-e89b-12d3-a456-426614174000",
  seal: Uint8Array.of(0, 255, 7),
  created: new Date(1767323045678),
  paidAt: DateTime.makeUnsafe(1767323045678),
  day: "2026-01-02",
  local: "2026-01-02T03:04:05",
  items: [2n ** 63n - 1n, -(2n ** 63n), 0n],
  taxes: { 增值税: BigDecimal.make(13n, 2) },
}

export const note = `你好, "world"`

export const isOrder = (value: typeof Order.Type): boolean => Schema.toEquivalence(Order)(value, order)
