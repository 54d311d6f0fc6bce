import type { InvalidMessageError } from "./errors.ts"
import type { Message } from "./Message.ts"

/** Marks a message whose value its Schema refused, so that the send fails by tag instead of `Topic.message` throwing. */
export const refusal: unique symbol = Symbol.for("effect-rocketmq/Topic/refusal")

export const refusalOf = (
  made: Message & { readonly [refusal]?: InvalidMessageError },
): InvalidMessageError | undefined => made[refusal]
