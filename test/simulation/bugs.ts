import type { Violation } from "./check.ts"

/** A bug to plant in the client, and the rule by which the simulation must notice it. */
export interface Bug {
  readonly name: string
  /** Under src/. */
  readonly file: string
  /** Text that the file has exactly once, before and after it is compiled. */
  readonly right: string
  readonly wrong: string
  readonly rule: Violation["rule"]
}

export const bugs: ReadonlyArray<Bug> = [
  {
    name: "commits what is pulled, handled or not",
    file: "consumer/pull/processQueue.ts",
    right: "this.#head?.stored.queueOffset ?? this.next",
    wrong: "this.next",
    rule: "early commit",
  },
  {
    name: "unlocks a queue under a running handler",
    file: "consumer/pull/ownedQueues.ts",
    right: "ordered ? drained :",
    wrong: "ordered ? Effect.void :",
    rule: "handled at once",
  },
  {
    name: "drops a failed message that the broker did not take back",
    file: "consumer/pull/retries.ts",
    right: "Result.isFailure(result) || !result.success",
    wrong: "Result.isSuccess(result) && !result.success",
    rule: "never handled",
  },
  {
    name: "lets a key's later sends pass one that waits for its retry",
    file: "producer/send/sendQueue.ts",
    right: 'while (messages.at(0)?.state === "Done")',
    wrong:
      'if (messages.at(0)?.state === "Held") messages.push(messages.shift()); while (messages.at(0)?.state === "Done")',
    rule: "stored out of order",
  },
  {
    name: "says that a send was not stored when only its reply was lost",
    file: "producer/send/retry.ts",
    right: "index < sent && mayHaveStored(cause)",
    wrong: "false",
    rule: "stored after all",
  },
]
