/** An application whose handlers are slow and fail in every way there is, and which notes what they were given. */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Schedule from "effect/Schedule"
import * as Stream from "effect/Stream"
import { Consumer, type ReceivedMessage, Subscription } from "../../src/index.ts"
import type { Group } from "./History.ts"
import { copyOf, idOf, handlerDefect, type Process, quietTopic, topic } from "./Workload.ts"

export interface Habits {
  readonly style: "single" | "batch" | "stream"
  /** How long a handler takes. */
  readonly millis: () => number
  /** The share of handlers that fail. */
  readonly failing: number
  /** The share of handlers that overwrite the body that they were given. */
  readonly editing?: number
  readonly batch?: { readonly size: number; readonly within?: number | undefined }
  /** It keeps taking its subscription away and adding it again, until the sends end. */
  readonly isRestless?: boolean
  readonly tags?: ReadonlyArray<string> | undefined
  readonly options: Partial<Consumer.Options>
}

const handle = (process: Process, group: Group, habits: Habits, messages: ReadonlyArray<ReceivedMessage>) =>
  Effect.suspend(() => {
    const { dice, next } = process.workload
    const run = next()
    const has = (note: string) => messages.some(({ text }) => text.includes(note))
    const failures: Array<Effect.Effect<never, unknown>> = [
      Effect.fail("a failure in a handler"),
      Effect.die(handlerDefect),
      Effect.interrupt,
      Consumer.retryAfter(50),
      Consumer.postpone(50),
    ]
    // A broadcast member never gives up on a message.
    const fails = (has("poison") && group.delivery !== "broadcast") || (!has("probe") && dice.chance(habits.failing))
    const millis = has("probe") ? 0 : habits.millis()
    const outcome = fails ? dice.pick(failures) : Effect.void
    process.record({ type: "start", run, group: group.name, process: process.name, copies: messages.map(copyOf) })
    if (habits.editing && dice.chance(habits.editing)) for (const { body } of messages) body.fill(120)
    return Effect.onExit(millis === 0 ? outcome : Effect.delay(outcome, millis), (exit) =>
      Effect.sync(() => process.record({ type: "end", run, handled: Exit.isSuccess(exit) })),
    )
  })

/** A member of the group, while the scope lasts. */
export const openMember = (process: Process, group: Group, habits: Habits) => {
  const { delivery, name, ordered } = group
  const limit = delivery === "broadcast" ? {} : { maxAttempts: 3 }
  const options = { group: name, delivery, ordered, from: "earliest" as const, ...limit, ...habits.options }
  const { tags } = habits
  const run = (messages: ReadonlyArray<ReceivedMessage>) => handle(process, group, habits, messages)
  if (habits.style === "stream") {
    return Consumer.stream({ ...options, topic, tags }).pipe(
      Stream.mapEffect(
        ({ ack, message, nack }) =>
          Effect.matchCauseEffect(run([message]), { onSuccess: () => ack, onFailure: () => nack }),
        { concurrency: 8, unordered: true },
      ),
      Stream.runDrain,
      // It fails while an operator has the group switched off. Then it starts again, as a member that has read nothing.
      Effect.tapError(() =>
        Effect.sync(() => {
          const { pullers } = process.workload
          for (const [queue, name] of pullers) if (name === process.name) pullers.delete(queue)
        }),
      ),
      Effect.retry({ schedule: Schedule.spaced(2000), while: ({ _tag }) => _tag === "BrokerError" }),
      Effect.orDie,
      Effect.forkScoped,
      Effect.asVoid,
    )
  }
  const { keys } = group
  const orderBy = keys === undefined ? undefined : (message: ReceivedMessage) => idOf(message) % keys
  const subscription =
    habits.style === "batch"
      ? Subscription.batch(topic, run, { size: 3, tags, ...habits.batch })
      : Subscription.make(topic, (message) => run([message]), { tags, orderBy })
  if (!habits.isRestless) return Effect.asVoid(Consumer.make(options, subscription))
  return Effect.gen(function* () {
    const { workload } = process
    const consumer = yield* Consumer.make(
      options,
      Subscription.make(quietTopic, () => Effect.void),
    )
    const pause = Effect.suspend(() => Effect.sleep(workload.dice.between(0, 4000)))
    const subscribe = Effect.retry(consumer.subscribe(subscription), Schedule.spaced(1000))
    const visit = Effect.andThen(Effect.scoped(Effect.andThen(subscribe, pause)), pause)
    const stay = Effect.scoped(Effect.andThen(subscribe, Effect.never))
    yield* Effect.forkScoped(Effect.andThen(Effect.repeat(visit, { while: () => workload.isSending }), stay))
  })
}
