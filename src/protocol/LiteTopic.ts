import { javaHash } from "./hash.ts"

/** The name of the one-queue index behind a lite topic, under which a group's offset is stored. */
export const liteQueueName = (topic: string, liteTopic: string): string => `%LMQ%$${topic}$${liteTopic}`

/**
 * A broker checks nothing here. With some names it never delivers the message, and with others it stops indexing every
 * topic. The index is a directory, whose name with the longest parent topic still fits in 255 bytes.
 */
export const liteTopicFault = (name: unknown): string | undefined =>
  typeof name === "string" && /^[\w-]{1,120}$/.test(name)
    ? undefined
    : "it must have 1 to 120 characters, each a letter from A to Z, a digit, _ or -"

/** Which of a topic's writable queues is on a lite topic's home broker. Brokers use the same jump consistent hash. */
export const homeIndex = (liteTopic: string, queues: number): number => {
  let state = BigInt(javaHash(liteTopic))
  for (let index = 0; ;) {
    state = BigInt.asUintN(64, state * 2_862_933_555_777_941_757n + 1n)
    const next = Math.floor((index + 1) / ((Number(state >> 33n) + 1) / 2 ** 31))
    if (next >= queues) return index
    index = next
  }
}
