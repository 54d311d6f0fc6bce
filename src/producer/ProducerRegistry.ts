import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { Heartbeat } from "../cluster/Heartbeat.ts"
import type { DuplicateGroupError } from "../model/errors.ts"
import { decodeProperties, Property } from "../protocol/Properties.ts"
import type { Input } from "../protocol/Request.ts"
import { PushReply } from "../protocol/requests/send.ts"
import { CheckTransaction } from "../protocol/requests/transaction.ts"
import { RemotingClient } from "../remoting/RemotingClient.ts"
import { oncePer } from "../runtime/layers.ts"

/** What a broker may ask of a producer. */
export interface ProducerCallbacks {
  readonly checkTransaction: (address: string, check: Input<typeof CheckTransaction>) => Effect.Effect<void>
  /** Every producer is offered each reply, and takes those that it waits for. */
  readonly receiveReply: (reply: Input<typeof PushReply>) => Effect.Effect<void>
}

/** What `ProducerRegistry` provides. */
export interface ProducerRegistryService {
  /** Opens a producer group, by its wire name, while the scope lasts. */
  readonly register: (
    group: string,
    callbacks: ProducerCallbacks,
  ) => Effect.Effect<void, DuplicateGroupError, Scope.Scope>
}

const make = Effect.gen(function* () {
  const heartbeat = yield* Heartbeat
  const remoting = yield* RemotingClient
  const producers = new Map<string, ProducerCallbacks>()

  yield* remoting.serve(
    CheckTransaction.code,
    Effect.fnUntraced(function* (command, address) {
      const check = CheckTransaction.decode(command)
      const group = decodeProperties(check.body[0]?.properties ?? "")[Property.ProducerGroup]
      const producer = producers.get(group ?? "")
      if (producer === undefined) return undefined
      yield* producer.checkTransaction(address, check)
      return CheckTransaction.encodeReply({})
    }),
  )

  yield* remoting.serve(
    PushReply.code,
    Effect.fnUntraced(function* (command) {
      const reply = PushReply.decode(command)
      for (const producer of producers.values()) yield* producer.receiveReply(reply)
      return PushReply.encodeReply({})
    }),
  )

  return ProducerRegistry.of({
    register: Effect.fnUntraced(function* (group, callbacks) {
      yield* heartbeat.register({ role: "producer", name: group })
      producers.set(group, callbacks)
      yield* Effect.addFinalizer(() => Effect.sync(() => producers.delete(group)))
    }),
  })
})

/** The producer groups that are open on this client. It routes the brokers' calls to the right one. */
export class ProducerRegistry extends Context.Service<ProducerRegistry, ProducerRegistryService>()(
  "effect-rocketmq/ProducerRegistry",
) {
  /** Registers groups through Heartbeat. */
  static readonly layer: Layer.Layer<ProducerRegistry, never, Heartbeat | RemotingClient> = oncePer(
    [Heartbeat],
    Layer.effect(ProducerRegistry, make),
  )
}
