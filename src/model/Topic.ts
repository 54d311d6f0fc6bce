import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import * as Codec from "./Codec.ts"
import { type InvalidConfigError, InvalidMessageError } from "./errors.ts"
import type { Message, ReceivedMessage, TypedMessage } from "./Message.ts"
import * as Opt from "./options.ts"
import { refusal } from "./refusal.ts"

/** How a topic's values travel, and the message fields that follow from each. */
export interface Options<A, I = never> {
  /** Default: `Codec.json`. */
  readonly codec?: Codec.Codec<I>
  readonly tag?: string | ((value: A) => string | undefined)
  readonly keys?: (value: A) => ReadonlyArray<string>
  readonly orderKey?: (value: A) => string
}

/** A topic whose bodies are values of one Schema. */
export interface Topic<in out A> extends Codec.Bodies<A> {
  readonly name: string
  readonly options: Options<A>
  /** What is wrong with the arguments of `make`. Each send, subscription and reader of this topic fails with it. */
  readonly fault?: InvalidConfigError | undefined
}

/** The fields of a message other than its topic and body. `null` leaves out one that the topic would derive. */
export interface Fields extends Omit<Message, "topic" | "body" | "tag" | "keys" | "orderKey"> {
  readonly tag?: string | null | undefined
  readonly keys?: ReadonlyArray<string> | null | undefined
  readonly orderKey?: string | null | undefined
}

const TopicOptions = Schema.Struct({
  codec: Opt.optional(
    Opt.value(
      "Codec.json, Codec.text or the result of Codec.make",
      (input) => Predicate.isObject(input) && Predicate.isFunction(input.bind),
    ),
  ),
  tag: Opt.optional(Opt.either("a string or a function", Opt.text, Opt.callback())),
  keys: Opt.optional(Opt.callback()),
  orderKey: Opt.optional(Opt.callback()),
} satisfies Opt.FieldsOf<Options<never>>)

/**
 * Joins a topic's name to the Schema of its values.
 *
 * @example
 * ```ts
 * import { Schema } from "effect"
 * import { Topic } from "effect-rocketmq"
 *
 * const Order = Schema.Struct({ id: Schema.BigInt, customer: Schema.String })
 * export const Orders = Topic.make("orders", Order, { orderKey: (order) => order.customer })
 * ```
 */
export const make = <A, I>(
  name: string,
  schema: Schema.Codec<A, I>,
  given?: Options<NoInfer<A>, NoInfer<I>>,
): Topic<A> => {
  const checked = Opt.parse(TopicOptions, given)
  const options = Result.getOrElse(checked, () => ({})) as Options<A, I>
  const fault = Result.isFailure(checked) ? checked.failure : undefined
  return { name, options, fault, ...(options.codec ?? Codec.json).bind(name, schema) }
}

const refused = <A>({ name }: Topic<A>, error: InvalidMessageError): Message =>
  Object.assign({ topic: name, body: "" }, { [refusal]: error })

/** The message for a value, for any form of send. `fields` win over those that the topic derives. */
export const message = <A>(topic: Topic<A>, value: NoInfer<A>, fields?: Fields): Message => {
  if (topic.fault !== undefined) {
    const { field, reason } = topic.fault
    return refused(topic, new InvalidMessageError({ field, reason: `in the options of Topic.make, ${reason}` }))
  }
  const body = topic.encode(value)
  if (Result.isFailure(body)) return refused(topic, body.failure)
  const { keys, orderKey, tag } = topic.options
  return {
    ...fields,
    topic: topic.name,
    body: body.success,
    tag: fields?.tag === null ? undefined : (fields?.tag ?? (typeof tag === "function" ? tag(value) : tag)),
    keys: fields?.keys === null ? undefined : (fields?.keys ?? keys?.(value)),
    orderKey: fields?.orderKey === null ? undefined : (fields?.orderKey ?? orderKey?.(value)),
  }
}

/** A copy of a received message, with its `value`. */
export const decode = <A>(
  topic: Topic<A>,
  received: ReceivedMessage,
): Effect.Effect<TypedMessage<A>, InvalidMessageError> =>
  Effect.map(
    Effect.suspend(() => topic.decode(received)),
    (value) => ({ ...received, value }),
  )
