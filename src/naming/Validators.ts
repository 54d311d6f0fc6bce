import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import { ClientConfig } from "../model/ClientConfig.ts"
import { type InvalidMessageError, InvalidNameError } from "../model/errors.ts"
import type { Message } from "../model/Message.ts"
import { kindOf } from "../model/optionError.ts"
import { internalTopics, retryPrefix } from "../protocol/names.ts"
import { oncePer } from "../runtime/layers.ts"
import { messageFault } from "./messageFault.ts"

/** What `Validators` provides. */
export interface ValidatorsService {
  /** With a role, also refuses what only that role may not use. */
  readonly checkGroup: (name: string, role?: "producer" | "consumer") => Effect.Effect<void, InvalidNameError>
  readonly checkTopic: (name: string) => Effect.Effect<void, InvalidNameError>
  /** Checks a message to send, its topic included. */
  readonly checkMessage: (message: Message) => Effect.Effect<void, InvalidNameError | InvalidMessageError>
}

const maxGroupLength = 255
const maxTopicLength = 127
const legalName = /^[%|\w-]+$/

const nameFault = (name: string, maxLength: number): string | undefined => {
  if (typeof name !== "string") {
    const advice = Predicate.hasProperty(name, "encode") ? "; for a Topic, use its name or producer.publish" : ""
    return `it must be a string, not ${kindOf(name)}${advice}`
  }
  if (name === "") return "it is empty"
  if (name.length > maxLength)
    return `it has ${name.length} characters, namespace included, and the limit is ${maxLength}`
  return legalName.test(name) ? undefined : "use only ASCII letters, digits and the characters _ - % |"
}

const groupFault = (name: string, role: "producer" | "consumer" | undefined): string | undefined => {
  if (role !== undefined && name === `DEFAULT_${role.toUpperCase()}`) return "RocketMQ reserves it; choose another"
  // A consumer group's name must fit in that of its retry topic.
  return nameFault(name, role === "consumer" ? maxTopicLength - retryPrefix.length : maxGroupLength)
}

const sendTopicFault = (name: string): string | undefined =>
  internalTopics.has(name) ? "the broker keeps it for itself; send to another" : nameFault(name, maxTopicLength)

const refuse = (
  field: InvalidNameError["field"],
  value: unknown,
  reason: string | undefined,
): Effect.Effect<void, InvalidNameError> =>
  reason === undefined
    ? Effect.void
    : Effect.fail(new InvalidNameError({ field, value: typeof value === "string" ? value : "", reason }))

const make = (maxMessageSize: number): ValidatorsService => ({
  checkGroup: (name, role) => refuse("group", name, groupFault(name, role)),
  checkTopic: (name) => refuse("topic", name, nameFault(name, maxTopicLength)),
  checkMessage: (message) => {
    const topicFault = sendTopicFault(message.topic)
    if (topicFault !== undefined) return refuse("topic", message.topic, topicFault)
    const fault = messageFault(message, maxMessageSize)
    return fault === undefined ? Effect.void : Effect.fail(fault)
  },
})

/** Refuses names and messages that a broker would refuse, corrupt or misread, before any I/O. */
export class Validators extends Context.Service<Validators, ValidatorsService>()("effect-rocketmq/Validators") {
  /** Applies RocketMQ's rules, and the size limit of ClientConfig. */
  static readonly layer: Layer.Layer<Validators, never, ClientConfig> = oncePer(
    [ClientConfig],
    Layer.effect(
      Validators,
      Effect.map(ClientConfig, (config) => make(config.maxMessageSize)),
    ),
  )
}
