/** Changes that would lose, repeat or reorder messages. Each takes out one guard, and some test must then fail. */
export interface Change {
  readonly name: string
  /** Under src/. */
  readonly file: string
  /** Text that the file has exactly once, apart from spaces and line breaks. */
  readonly right: string
  readonly wrong: string
  /** The tests that hold the guard, under test/. */
  readonly heldBy: string
}

const change = (name: string, file: string, right: string, wrong: string, heldBy: string): Change => ({
  name,
  file: `${file}.ts`,
  right,
  wrong,
  heldBy,
})

export const changes: ReadonlyArray<Change> = [
  change(
    "runs a handler while its lock is in doubt",
    "consumer/pull/processQueue",
    "&& this.#owner.mayRun()",
    "",
    "consumer/guards",
  ),
  change(
    "unlocks without having committed",
    "consumer/pull/ownedQueues",
    "locks.release(own.lock, isCommitted)",
    "locks.release(own.lock, true)",
    "consumer/guards",
  ),
  change(
    "assumes that a failed commit was not applied",
    "consumer/pull/commits",
    "offset.stored = undefined yield*",
    "yield*",
    "consumer/guards",
  ),
  change(
    "checks a transaction that is still running",
    "producer/transaction/checkBacks",
    "if (running.has(messageId)) return",
    "",
    "producer/send/truth",
  ),
  change(
    "rolls back when only some failures are rollbacks",
    "producer/transaction/runTransaction",
    "exit.cause.reasons.every(",
    "exit.cause.reasons.some(",
    "producer/send/truth",
  ),
  change(
    "skips the pulled messages that did not fit",
    "consumer/pull/processQueue",
    "this.next = stored.queueOffset",
    "",
    "consumer/Consumer.test",
  ),
  change(
    "forgets a message whose handler never ran",
    "consumer/pull/processQueue",
    `if (outcome === "returned") this.#requeue(entry)`,
    `if (outcome === "returned") this.#finish(entry)`,
    "consumer/Consumer.test",
  ),
  change(
    "commits for a queue that it has dropped",
    "consumer/pull/processQueue",
    `this.#state === "dropped" ? undefined :`,
    "",
    "consumer/faults",
  ),
  change(
    "passes an ordered message that waits for its retry",
    "consumer/pull/processQueue",
    "this.#delayed++",
    "this.#delayed++; entry.waiting.finished(entry); this.offer()",
    "consumer/handling",
  ),
  change(
    "hands a queue over while a message is on its way back",
    "consumer/pull/processQueue",
    "if (this.#running + this.#sendingBack === 0 &&",
    "if (this.#running === 0 &&",
    "consumer/guards",
  ),
  change(
    "takes a short page for the whole of its segment",
    "consumer/pull/puller",
    "if (page.next > to)",
    "if (page.next > from)",
    "consumer/guards",
  ),
  change(
    "believes a slave about the ends of a queue",
    "consumer/pull/pullRequest",
    "if (fromSlave) return nothing",
    "",
    "consumer/guards",
  ),
  change(
    "goes on from the end of a log that lost its tail",
    "consumer/pull/continuity",
    "firstNew > mark.offset ? min : firstNew",
    "max",
    "behaviour/queueChanges",
  ),
  change(
    "does not commit again after a broker's failure",
    "consumer/pull/pullLoop",
    "offset.doubt()",
    "",
    "consumer/guards",
  ),
  change(
    "trusts a lock for ever",
    "consumer/pull/brokerLocks",
    "const trustMillis = 30_000",
    "const trustMillis = 30_000_000",
    "consumer",
  ),
  change(
    "keeps a lock that the broker refused to renew",
    "consumer/pull/brokerLocks",
    "lose(lock) continue",
    "continue",
    "consumer/guards",
  ),
  change(
    "lets a handler run on after its lock is lost",
    "consumer/pull/ownedQueues",
    "runner.interrupt(processQueue)",
    "void 0",
    "consumer",
  ),
  change(
    "reads a queue that it regained before its hand-over has ended",
    "consumer/pull/ownedQueues",
    "yield* handOvers.join(queueKey(own.queue))",
    "",
    "consumer/guards",
  ),
  change(
    "skips a queue that was added to a group that starts at the latest",
    "consumer/pull/startOffsets",
    `from === "latest" && missing.length < queues.length`,
    "false",
    "consumer/guards",
  ),
  change(
    "acknowledges a popped message whose dead letter is not durable",
    "consumer/pop/inFlight",
    `result === "stored"`,
    "true",
    "consumer/pop",
  ),
  change(
    "acknowledges with a receipt handle that is being replaced",
    "consumer/pop/inFlight",
    "hidden.unsettled > 0 || hidden.isExtending",
    "hidden.unsettled > 0",
    "consumer/guards",
  ),
  change(
    "acknowledges a stored batch when one of its messages is handled",
    "consumer/pop/inFlight",
    "hidden.unsettled > 0 || hidden.isExtending",
    "hidden.isExtending",
    "consumer/pop",
  ),
  change(
    "changes a message's invisible time in the millisecond of its pop",
    "consumer/pop/inFlight",
    "now() < hidden.receivedAt + tickMillis",
    "false",
    "consumer/guards",
  ),
  change(
    "merges an ordered message past one that cannot go yet",
    "producer/send/sendQueue",
    "!batch.accepts(next)) break",
    "!batch.accepts(next)) continue",
    "producer",
  ),
  change(
    "calls a send that is not durable a success",
    "producer/send/sendResult",
    `settings.notDurable === "accept" ? undefined :`,
    "true ? undefined :",
    "producer",
  ),
  change(
    "keeps merging for a broker that has failed",
    "producer/send/sendResult",
    "target.mergeProof.clear()",
    "",
    "producer/send/truth",
  ),
  change(
    "rolls a transaction back while another member's local work may run",
    "producer/transaction/checkBacks",
    `decision === "rollback" && !mayRollBack`,
    "false",
    "behaviour/transactions",
  ),
  change(
    "answers two check-backs for one transaction at once",
    "producer/transaction/checkBacks",
    "const key = `${address} ${messageId}`",
    "const key = `${Math.random()}`",
    "producer/send/truth",
  ),
  change(
    "lets a group's lock make a dead letter of a retry",
    "cluster/sendBack",
    "needsGuard ? { ...copy.properties, ...notAsDeadLetter } :",
    "",
    "behaviour/retries",
  ),
  change(
    "trusts the broker's own copy, whatever the group's retryQueueNums is",
    "cluster/sendBack",
    "queues > 0 && queues <= readable",
    "true",
    "behaviour/retries",
  ),
  change(
    "takes a forwarded message's RETRY_TOPIC for its own",
    "consumer/handling/sendBack",
    "topic === retryTopic(wireGroup) ?",
    "true ?",
    "behaviour/retries",
  ),
  change("copies a damaged body", "consumer/pull/retries", "|| !isWhole(delivery.stored)", "", "consumer/guards"),
  change(
    "commits past what another member's SQL selects",
    "consumer/pull/ownedQueues",
    "covers(own.filter, other)",
    "true",
    "behaviour/deploys",
  ),
  change(
    "forgets a queue while its topic is out of the route",
    "consumer/pull/ownedQueues",
    "left !== undefined && offset <= left.position",
    "false",
    "behaviour/queueChanges",
  ),
]
