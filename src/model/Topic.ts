import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import { describe, type InvalidConfigError, InvalidMessageError } from "./errors.ts"
import type { Message, ReceivedMessage, TypedMessage } from "./Message.ts"
import * as Opt from "./options.ts"

/** Message fields that follow from the value. */
export interface Options<A> {
  readonly tag?: string | ((value: A) => string | undefined)
  readonly keys?: (value: A) => ReadonlyArray<string>
  readonly orderKey?: (value: A) => string
}

/** A topic whose bodies are values of one Schema, as JSON. */
export interface Topic<in out A> {
  readonly name: string
  readonly options: Options<A>
  /** What is wrong with the arguments of `make`. Each send, subscription and reader of this topic fails with it. */
  readonly fault?: InvalidConfigError | undefined
  readonly encode: (value: A) => Result.Result<string, Schema.SchemaError>
  readonly decode: (text: string) => Effect.Effect<A, Schema.SchemaError>
}

/** The fields of a message other than its topic and body. */
export type Fields = Omit<Message, "topic" | "body">

const TopicOptions = Schema.Struct({
  tag: Opt.optional(Opt.either("a string or a function", Opt.text, Opt.callback())),
  keys: Opt.optional(Opt.callback()),
  orderKey: Opt.optional(Opt.callback()),
} satisfies Opt.FieldsOf<Options<never>>)

/** Describes a topic. Values such as dates and bigints take their Schema's JSON form. */
export const make = <A, I>(name: string, schema: Schema.Codec<A, I>, given?: Options<NoInfer<A>>): Topic<A> => {
  const json = Schema.fromJsonString(Schema.toCodecJson(schema))
  const checked = Opt.parse(TopicOptions, given)
  return {
    name,
    options: Result.getOrElse(checked, () => ({})) as Options<A>,
    fault: Result.isFailure(checked) ? checked.failure : undefined,
    encode: Schema.encodeResult(json),
    decode: Schema.decodeEffect(json),
  }
}

/** Marks a message whose value its Schema refused, so that the send fails by tag instead of `message` throwing. */
export const refusal: unique symbol = Symbol.for("effect-rocketmq/Topic/refusal")

/** Why a value was refused, for a message that `message` made from it. */
export const refusalOf = (
  made: Message & { readonly [refusal]?: InvalidMessageError },
): InvalidMessageError | undefined => made[refusal]

const refused = <A>({ name }: Topic<A>, error: InvalidMessageError): Message =>
  Object.assign({ topic: name, body: "" }, { [refusal]: error })

/** The message for a value, for any form of send. `fields` win over those that the topic derives. */
export const message = <A>(topic: Topic<A>, value: NoInfer<A>, fields?: Fields): Message => {
  if (topic.fault !== undefined) {
    const { field, reason } = topic.fault
    return refused(topic, new InvalidMessageError({ field, reason: `in the options of Topic.make, ${reason}` }))
  }
  const body = topic.encode(value)
  if (Result.isFailure(body)) return refused(topic, mismatch(topic, body.failure))
  const { keys, orderKey, tag } = topic.options
  return {
    ...fields,
    topic: topic.name,
    body: body.success,
    tag: fields?.tag ?? (typeof tag === "function" ? tag(value) : tag),
    keys: fields?.keys ?? keys?.(value),
    orderKey: fields?.orderKey ?? orderKey?.(value),
  }
}

/** Gives a received message its `value`. */
export const decode = <A>(
  topic: Topic<A>,
  received: ReceivedMessage,
): Effect.Effect<TypedMessage<A>, InvalidMessageError> =>
  Effect.mapBoth(topic.decode(received.text), {
    onSuccess: (value) => Object.assign(received, { value }),
    onFailure: (cause) => mismatch(topic, cause),
  })

const mismatch = <A>(topic: Topic<A>, cause: Schema.SchemaError): InvalidMessageError =>
  new InvalidMessageError({
    field: "body",
    reason: `it does not match the Schema of ${topic.name}: ${describe(cause)}`,
    cause,
  })
