/** The transfers of a run. Every process works them out for itself. */
import { Schema } from "effect"
import { Topic } from "effect-rocketmq"
import { createHash } from "node:crypto"

export const accounts = 50

export const Transfer = Schema.Struct({ id: Schema.Int, from: Schema.Int, to: Schema.Int, cents: Schema.Int })

export const topicOf = (run: string) => Topic.make(run, Transfer)

export const plan = (count: number): ReadonlyArray<typeof Transfer.Type> =>
  Array.from({ length: count }, (_, id) => {
    const dice = createHash("sha256").update(String(id)).digest()
    return { id, from: dice[0]! % accounts, to: dice[1]! % accounts, cents: 1 + dice.readUInt16BE(2) }
  })
