import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Result from "effect/Result"
import * as Scheduler from "effect/Scheduler"
import * as Schema from "effect/Schema"
import * as Stream from "effect/Stream"
import type * as Tracer from "effect/Tracer"
import type * as Types from "effect/Types"
import type { ReceivedMessage, TypedMessage } from "../model/Message.ts"
import * as Opt from "../model/options.ts"
import type { Topic } from "../model/Topic.ts"
import { HandledProperties, parentOf } from "../runtime/tracing.ts"
import type * as Filter from "./filter.ts"
import type { Refusal } from "./group/failures.ts"
import {
  describeSubscription,
  fields as subscriptionFields,
  type OnInvalid,
  type Subscription,
  topicOption,
} from "./group/subscriptions.ts"
import type { Demand } from "./handling/runner.ts"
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
  /** Its span or, with no tracer, its sender's. Give it as the `parent` of your own, so that the trace goes on. */
  readonly span: Tracer.AnySpan | undefined
  /** Runs work as part of this message's trace, so that the spans and sends in it carry that on. */
  readonly traced: <A, E, R>(work: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>
  readonly ack: Effect.Effect<void>
  /** Has it retried, like a handler that fails. */
  readonly nack: Effect.Effect<void>
  /** `nack` with a cause, such as `Consumer.postpone("1 minute")` or `Consumer.deadLetter("no such customer")`. */
  readonly fail: (failure: Effect.Effect<never, unknown>) => Effect.Effect<void>
}

/** What `Consumer.stream` can fail with. */
export type StreamError = StartError | Refusal

const AllOptions = Schema.Struct({ ...fields, ...subscriptionFields, topic: topicOption })

const nacked = Exit.fail("the stream's reader gave a nack")

// Not a literal: see `arrayOf`.
class Item implements Received<ReceivedMessage> {
  readonly message: ReceivedMessage
  readonly span: Tracer.AnySpan | undefined
  readonly traced: Received<unknown>["traced"]
  readonly ack: Effect.Effect<void>
  readonly nack: Effect.Effect<void>
  readonly fail: Received<unknown>["fail"]

  constructor(message: ReceivedMessage, to: Parameters<NonNullable<Subscription["handOut"]>>[1]) {
    const { span } = to
    this.message = message
    this.span = span
    this.traced = (work) =>
      Effect.provideService(span ? Effect.withParentSpan(work, span) : work, HandledProperties, message.properties)
    this.ack = Effect.sync(() => to.settle(Exit.void))
    this.nack = Effect.sync(() => to.settle(nacked))
    this.fail = (failure) => Effect.map(Effect.exit(failure), (result) => to.settle(result))
  }
}

/**
 * A group's messages as a stream, given out in chunks as its reader asks. A message that is still unsettled when the
 * stream ends comes again. It fails when a broker keeps refusing for a reason that an operator must fix.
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
): Stream.Stream<Received<TypedMessage<A>>, StreamError, Services>
export function stream(options: StreamOptions<string>): Stream.Stream<Received<ReceivedMessage>, StreamError, Services>
export function stream<A>(
  options: StreamOptions<Topic<A> | string>,
): Stream.Stream<Received<ReceivedMessage>, StreamError, Services> {
  const opened = Effect.gen(function* () {
    const { onInvalid, sql, tags, topic, ...checked } = yield* Opt.check(AllOptions, options)
    if (checked.ordered === "key") return yield* Opt.invalid("ordered", `"key" needs a handler; in a stream use true`)
    if (checked.delivery === "lite")
      return yield* Opt.invalid("delivery", `"lite" needs Consumer.make, for subscribeLite`)
    const dispatcher = (yield* Scheduler.Scheduler).makeDispatcher()
    let ready: Array<Item> = []
    let reader: ((items: Effect.Effect<Arr.NonEmptyArray<Item>>) => void) | undefined
    const demand: Types.Mutable<Demand> = {
      chunk: undefined,
      flush: () => {
        const [items, waiting] = [ready, reader]
        if (waiting === undefined || !Arr.isArrayNonEmpty(items)) return
        ready = []
        reader = demand.chunk = undefined
        waiting(Effect.succeed(items))
      },
    }

    const handOut: NonNullable<Subscription["handOut"]> = (message, to) => {
      const item = new Item(message, to)
      // The runner flushes at the end of its turn, but decoding can take longer than that.
      if (ready.push(item) === 1) dispatcher.scheduleTask(demand.flush, 0)
      return () => (ready = ready.filter((other) => other !== item))
    }

    // Under tracing, the span has to wait for the reader.
    const handle = (messages: ReadonlyArray<ReceivedMessage>): Effect.Effect<unknown, unknown> =>
      Effect.withFiber((fiber) =>
        Effect.callback<unknown, unknown>((settle) =>
          Effect.sync(handOut(messages[0] as ReceivedMessage, { span: parentOf(fiber), settle })),
        ),
      )

    const [consumer, runner] = yield* start(
      { ...checked, concurrency: checked.concurrency ?? 1024 },
      [
        {
          ...describeSubscription({ topic, handler: handle }, Result.succeed({ onInvalid, sql, tags }), handle),
          handOut,
        },
      ],
      demand,
    )
    const next = Effect.callback<Arr.NonEmptyArray<Item>>((resume) => {
      reader = resume
      demand.chunk = { progressAt: 0 }
      runner.pump()
      return Effect.sync(() => (reader = demand.chunk = undefined))
    })
    return Stream.fromPull(Effect.succeed(Effect.raceFirst(next, consumer.failure)))
  })
  return Stream.unwrap(opened)
}
