import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import * as Semaphore from "effect/Semaphore"
import type { Alarm } from "../../runtime/background.ts"
import type { MessageQueue } from "../../model/Message.ts"
import type { Failing } from "../group/problems.ts"
import type { SaveError } from "./offsetStore.ts"
import type { StartContext } from "./startOffsets.ts"

const commitMillis = 1000
const refreshMillis = 10_000
// How many saves may be made ahead of their time, each earning its turn back in `commitMillis`.
const earlySaves = 100

/** Saves one queue's position within a second of each change. One save is in flight at a time, so none overtakes. */
export class Committer {
  /** When a new position was last saved, in epoch milliseconds. */
  advancedAt: number
  readonly #context: StartContext
  readonly #failing: Failing
  readonly #alarm: Alarm
  readonly #save: Effect.Effect<void, SaveError>
  readonly #position: () => number | undefined
  /** What the store is taken to hold now, and the last that it acknowledged, which a restart may have lost. */
  #saved: number | undefined
  #acknowledged: number | undefined
  #savedAt: number
  /** Whether only someone else can have changed what the store acknowledged. */
  #isCertain = false
  #isUrgent = false
  #isDue = false
  #isSaving = false
  #savesAgain = false
  #earlyDebtUntil = 0
  #isFinished = false

  /** `position` gives undefined while this member may not commit. */
  constructor(
    context: StartContext,
    queue: MessageQueue,
    position: () => number | undefined,
    findReset: (acknowledged: number) => Effect.Effect<void, SaveError>,
  ) {
    const { background, problems } = context.member
    this.#context = context
    this.#position = position
    this.advancedAt = background.epochMillis()
    this.#savedAt = background.now()
    this.#failing = problems.failing("save its offsets for", queue.brokerName)
    this.#alarm = background.alarm(() => this.flush())
    const lookFirst = Effect.suspend(() => {
      const isChanging = position() !== undefined && position() !== this.#saved
      const mustLook = isChanging && this.#isCertain && !this.#isUrgent
      this.#isUrgent = false
      return mustLook && this.#acknowledged !== undefined ? findReset(this.#acknowledged) : Effect.void
    })
    this.#save = Semaphore.makeUnsafe(1).withPermit(
      Effect.flatMap(lookFirst, () => {
        const offset = position()
        if (offset === undefined || offset === this.#saved) return Effect.void
        if (this.#saved !== undefined) this.advancedAt = background.epochMillis()
        // A save that fails may still have been applied.
        this.#saved = undefined
        this.#isCertain = false
        return Effect.map(context.store.save(queue, offset), () => {
          this.#isCertain = true
          this.#saved = this.#acknowledged = offset
          this.#savedAt = background.now()
        })
      }),
    )
  }

  /** Starts from what the store is known to hold. A start that it does not hold is saved at once. */
  begin(stored: number | undefined): void {
    this.#saved = this.#acknowledged = stored
    this.#isCertain = true
    this.flush()
  }

  /** The position may have changed. */
  touch(): void {
    if (this.#isDue || this.#isFinished) return
    this.#isDue = true
    this.#alarm.setFor(this.#context.member.background.now() + commitMillis)
  }

  /** Nothing is left to do. A quiet queue saves at once, so that its lag reads 0; a busy one waits for its second. */
  caughtUp(): void {
    const now = this.#context.member.background.now()
    if (this.#earlyDebtUntil - now >= earlySaves * commitMillis) return this.touch()
    this.#earlyDebtUntil = Math.max(this.#earlyDebtUntil, now) + commitMillis
    this.flush()
  }

  /** Saves again, even if nothing has changed here. */
  refresh(isCertain: boolean = false): void {
    this.#isCertain &&= isCertain
    this.#saved = undefined
    this.touch()
  }

  refreshIfOld(): void {
    if (this.#context.member.background.now() - this.#savedAt >= refreshMillis) this.refresh(true)
  }

  /** Another member is about to read it. */
  flushNow(): void {
    this.#isUrgent = true
    this.flush()
  }

  flush(): void {
    this.#isDue = false
    if (this.#isFinished) return
    this.#savesAgain = this.#isSaving
    if (this.#isSaving) return
    this.#isSaving = true
    this.#context.member.background.fork(
      Effect.map(Effect.result(this.#save), (result) => {
        this.#isSaving = false
        if (this.#isFinished) return
        if (Result.isFailure(result)) {
          this.#failing.failed(result.failure)
          return this.touch()
        }
        this.#failing.succeeded()
        if (this.#savesAgain) this.flush()
      }),
    )
  }

  /** The last save, and whether it succeeded. After a second try it goes on trying until `giveUp` ends. */
  finish(giveUp: Effect.Effect<void>, label: string): Effect.Effect<boolean> {
    const { group } = this.#context.member.settings
    this.#isFinished = true
    this.#alarm.cancel()
    this.#failing.drop()
    const persist = Effect.as(Effect.eventually(Effect.delay(this.#save, commitMillis)), true)
    return Effect.retry(this.#save, { times: 1 }).pipe(
      Effect.as(true),
      Effect.catch(({ message }) =>
        this.#position() === this.#acknowledged
          ? Effect.succeed(true)
          : Effect.tap(Effect.raceFirst(Effect.as(giveUp, false), persist), (isSaved) =>
              isSaved
                ? Effect.void
                : Effect.logWarning(
                    `Group ${group} could not save its last offset in ${label}, so messages may come again. ${message}`,
                  ),
            ),
      ),
    )
  }
}
