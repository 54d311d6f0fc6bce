import * as Effect from "effect/Effect"
import * as Random from "effect/Random"

const hex = (value: number, digits: number): string => value.toString(16).toUpperCase().padStart(digits, "0")
const byteHex: ReadonlyArray<string> = Array.from({ length: 256 }, (_, byte) => hex(byte, 2))

/**
 * Makes ids in the Java client's shape, whose tools read the time in them: 10 bytes that tell the sender apart, 4 of
 * milliseconds since the month began, and a counter of 2. The first 10 are random, since containers share IPs and pids.
 */
export const make: Effect.Effect<(epochMillis: number) => string> = Effect.gen(function* () {
  const random = yield* Random.Random
  const randomHex = (): string => hex(Math.floor(random.nextDoubleUnsafe() * 2 ** 40), 10)
  let sender = ""
  let monthStart = 0
  let monthEnd = -Infinity
  let time = -Infinity
  let stem = ""
  let counter = 0

  return (epochMillis) => {
    // Never back, and on by a tick if the counter runs out, so that a stepped or frozen clock repeats no id.
    const now = Math.max(Math.floor(epochMillis), counter > 0xffff ? time + 1 : time)
    if (now >= monthEnd) {
      const date = new Date(now)
      monthStart = new Date(date.getFullYear(), date.getMonth()).getTime()
      monthEnd = new Date(date.getFullYear(), date.getMonth() + 1).getTime()
      sender = randomHex() + randomHex()
    }
    if (now !== time) {
      time = now
      stem = sender + hex(now - monthStart, 8)
      counter = 0
    }
    const count = counter++
    return `${stem}${byteHex[count >> 8]}${byteHex[count & 0xff]}`
  }
})
