import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import * as Stream from "effect/Stream"
import type { ReceivedMessage, TypedMessage } from "../model/Message.ts"
import * as Opt from "../model/options.ts"
import type { Topic } from "../model/Topic.ts"
import type * as Filter from "./filter.ts"
import {
  describeSubscription,
  fields as subscriptionFields,
  type OnInvalid,
  topicOption,
} from "./group/subscriptions.ts"
import { fields, type Options } from "./options.ts"
import { type Services, start, type StartError } from "./start.ts"

/** The options of `Consumer.stream`. Here `concurrency` is how many messages may be unsettled; its default is 1,024. */
export interface StreamOptions<T> extends Options, Filter.FilterOptions {
  readonly topic: T
  /** Settles a message that cannot be inflated or decoded. Without it, that message fails. */
  readonly onInvalid?: OnInvalid<Effect.Effect<unknown, unknown>> | undefined
}

/** A message of `Consumer.stream`. The first use of `ack`, `nack` or `fail` counts. */
export interface Received<M> {
  readonly message: M
  readonly ack: Effect.Effect<void>
  /** Has it retried, like a handler that fails. */
  readonly nack: Effect.Effect<void>
  /** `nack` with a cause, such as `Consumer.retryAfter("1 minute")` or `Consumer.deadLetter("no such customer")`. */
  readonly fail: (failure: Effect.Effect<never, unknown>) => Effect.Effect<void>
}

const AllOptions = Schema.Struct({ ...fields, ...subscriptionFields, topic: topicOption })

const nacked = Effect.fail("the stream's reader gave a nack")

/**
 * A group's messages as a stream, given out only as its reader asks. A message that is still unsettled when the stream
 * ends comes again.
 *
 * @example
 * ```ts
 * import { Effect, Stream } from "effect"
 * import { Consumer } from "effect-rocketmq"
 *
 * export const audit = Stream.runForEach(Consumer.stream({ group: "audit", topic: "orders" }), ({ ack, message }) =>
 *   Effect.andThen(Effect.log(message.text), ack),
 * )
 * ```
 */
export function stream<A>(
  options: StreamOptions<Topic<A>>,
): Stream.Stream<Received<TypedMessage<A>>, StartError, Services>
export function stream(options: StreamOptions<string>): Stream.Stream<Received<ReceivedMessage>, StartError, Services>
export function stream<A>(
  options: StreamOptions<Topic<A> | string>,
): Stream.Stream<Received<ReceivedMessage>, StartError, Services> {
  type Item = Received<ReceivedMessage>
  const opened = Effect.gen(function* () {
    const { onInvalid, sql, tags, topic, ...checked } = yield* Opt.check(AllOptions, options)
    // Decoding can take a turn, so a few may be ready before the reader asks again.
    const ready = new Set<Item>()
    let reader: ((item: Effect.Effect<Item>) => void) | undefined

    const handOver = (): void => {
      const [item] = ready
      const waiting = reader
      if (item === undefined || waiting === undefined) return
      ready.delete(item)
      reader = undefined
      waiting(Effect.succeed(item))
    }

    const handle = (messages: ReadonlyArray<ReceivedMessage>): Effect.Effect<void, unknown> =>
      Effect.callback((resume) => {
        const settle = (outcome: Effect.Effect<void, unknown>): Effect.Effect<void> =>
          Effect.sync(() => resume(outcome))
        const item = {
          message: messages[0] as ReceivedMessage,
          ack: settle(Effect.void),
          nack: settle(nacked),
          fail: settle,
        }
        ready.add(item)
        handOver()
        return Effect.sync(() => ready.delete(item))
      })

    const [, runner] = yield* start(
      { ...checked, concurrency: checked.concurrency ?? 1024 },
      [describeSubscription({ topic, handler: handle }, Result.succeed({ onInvalid, sql, tags }), handle)],
      () => reader !== undefined,
    )
    const next = Effect.callback<Item>((resume) => {
      reader = resume
      handOver()
      runner.pump()
      return Effect.sync(() => (reader = undefined))
    })
    return Stream.fromEffectRepeat(next)
  })
  return Stream.unwrap(opened)
}
