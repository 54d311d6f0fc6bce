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
    name: "gives each message a key of its own",
    file: "consumer/pull/keyOrder.ts",
    right: "? found.value : null",
    wrong: "? String(entry.position) : null",
    rule: "handled out of order",
  },
  {
    name: "dead-letters a whole batch",
    file: "consumer/handling/processor.ts",
    right: "deliveries.length > 1 && failures.some",
    wrong: "false && failures.some",
    rule: "needless dead letter",
  },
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
  {
    name: "goes to the end of a queue that is shorter than its offset",
    file: "consumer/pull/pullRequest.ts",
    right: 'next: min, moved: "pastEnd"',
    wrong: 'next: max, moved: "pastEnd"',
    rule: "never handled",
  },
  {
    name: "never notices that a queue was made again",
    file: "consumer/pull/continuity.ts",
    right: "if (isThere)",
    wrong: "if (isThere || max > mark.offset)",
    rule: "never handled",
  },
  {
    name: "leaves retries to the broker's own send-back",
    file: "cluster/sendBack.ts",
    right: "master.refusesSends ?? ownCopy",
    wrong:
      'Effect.as(call(address, BrokerCopy, { group, brokerName: copy.brokerName, offset: stored.commitLogOffset, delayLevel: copy.delayLevel ?? -1, originTopic: copy.topic, originMsgId: propertyOf(stored, Property.Id) }), "stored")',
    rule: "never handled",
  },
  {
    name: "copies a body that its handler has changed",
    file: "consumer/pull/retries.ts",
    right: "yield* restore(delivery)",
    wrong: "",
    rule: "never handled",
  },
  {
    name: "reads only its own tags during a deploy",
    file: "consumer/group/peers.ts",
    right: "if (!isKnown)",
    wrong: "if (false)",
    rule: "never handled",
  },
  {
    name: "drops what it read for another member",
    file: "consumer/handling/triage.ts",
    right: "if (isForPeer(delivery) || !isSure)",
    wrong: "if (false)",
    rule: "never handled",
  },
  {
    name: "commits without asking whether a member has joined",
    file: "consumer/pull/ownedQueues.ts",
    right: "isShared && position !== own.offset.acknowledged",
    wrong: "false",
    rule: "never handled",
  },
  {
    name: "does not read again what it filtered out before it knew of a new member",
    file: "consumer/pull/ownedQueues.ts",
    right: "|| covers(before, this.filter)",
    wrong: "|| true",
    rule: "never handled",
  },
]
