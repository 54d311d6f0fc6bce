import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import { ClientConfig } from "../model/ClientConfig.ts"
import { type ClientClosedError, InvalidMessageError, type InvalidNameError } from "../model/errors.ts"
import type { Message, SendResult } from "../model/Message.ts"
import { isTracing } from "../model/Tracing.ts"
import { Namespace } from "../naming/Namespace.ts"
import { Validators } from "../naming/Validators.ts"
import type { SendFailure } from "./errors.ts"
import type { Outcome, SendPlan } from "./Outgoing.ts"
import type { SendInterceptor } from "./ProducerOptions.ts"
import type { Sender } from "./Sender.ts"
import { withSendSpan } from "./sendSpan.ts"

/** A message that may be sent. */
export interface Checked {
  readonly plain: Message
  /** The same with wire names. */
  readonly wired: Message
}

/** What lies between the user's call and the Sender: validation, the namespace, interceptors and the span. */
export interface Pipeline {
  readonly check: (message: Message) => Effect.Effect<Checked, InvalidNameError | InvalidMessageError>
  readonly deliver: (message: Checked, plan: SendPlan) => Effect.Effect<SendResult | undefined, SendFailure>
  readonly deliverAll: (
    messages: ReadonlyArray<Checked>,
    plan: SendPlan,
  ) => Effect.Effect<ReadonlyArray<Outcome>, ClientClosedError>
}

type Send = (message: Message) => Effect.Effect<SendResult | undefined, SendFailure>

export const make = Effect.fnUntraced(function* (
  sender: Sender,
  interceptors: ReadonlyArray<SendInterceptor>,
  countFailure: (error: SendFailure) => void,
) {
  const config = yield* ClientConfig
  const { wrap } = yield* Namespace
  const validators = yield* Validators

  const wire = (plain: Message): ReturnType<Pipeline["check"]> => {
    const { queue } = plain
    const topic = wrap(plain.topic)
    if (queue !== undefined && wrap(queue.topic) !== topic) {
      return new InvalidMessageError({ field: "queue", reason: `it belongs to ${queue.topic}, not ${plain.topic}` })
    }
    if (topic === plain.topic) return Effect.succeed({ plain, wired: plain })
    return Effect.as(validators.checkTopic(topic), {
      plain,
      wired: { ...plain, topic, queue: queue && { ...queue, topic } },
    })
  }

  const counted = <E extends SendFailure>(error: E): E => {
    countFailure(error)
    return error
  }

  const check: Pipeline["check"] = (message) =>
    Effect.mapErrorEager(
      Effect.flatMapEager(validators.checkMessage(message), () => wire(message)),
      counted,
    )

  const isDirect = (fiber: Fiber.Fiber<unknown, unknown>): boolean => interceptors.length === 0 && !isTracing(fiber)

  const intercepted = (plain: Message, plan: SendPlan, hasSpan: boolean): ReturnType<Send> => {
    const bare: Send = (changed) => Effect.flatMap(check(changed), (checked) => sender.send(checked.wired, plan))
    const traced: Send = hasSpan ? (changed) => withSendSpan(config, changed, bare) : bare
    return interceptors.reduceRight<Send>(
      (next, interceptor) => (changed) => interceptor(changed, next, plan.mode),
      traced,
    )(plain)
  }

  const deliver: Pipeline["deliver"] = ({ plain, wired }, plan) =>
    Effect.withFiber((fiber) =>
      isDirect(fiber) ? sender.send(wired, plan) : intercepted(plain, plan, isTracing(fiber)),
    )

  const deliverAll: Pipeline["deliverAll"] = (messages, plan) =>
    Effect.withFiber((fiber) =>
      isDirect(fiber)
        ? sender.sendAll(
            messages.map(({ wired }) => wired),
            plan,
          )
        : Effect.forEach(messages, (message) => Effect.exit(deliver(message, plan)), { concurrency: "unbounded" }),
    )

  const pipeline: Pipeline = { check, deliver, deliverAll }
  return pipeline
})
