import * as Effect from "effect/Effect"
import * as Queue from "effect/Queue"
import * as Stream from "effect/Stream"
import type { InvalidNameError } from "../../model/errors.ts"
import type { ReceivedMessage } from "../../model/Message.ts"
import { Property } from "../../protocol/Properties.ts"
import { type Origin, receivedAsStored, toReceived } from "../../protocol/Received.ts"
import type { StoredMessage } from "../../protocol/StoredMessage.ts"
import type { AdminError, GroupNotFoundError } from "../errors.ts"
import * as Names from "../names.ts"
import { across } from "../servers.ts"
import * as DeadLetters from "./deadLetters.ts"
import * as GroupLookup from "./groupLookup.ts"

/** A message that a group gave up on. `topic` is where it was first sent, and `attempt` the last one that failed. */
export interface DeadLetter extends ReceivedMessage {
  /** Why, as this client stored it. Undefined when another client or the broker gave up. */
  readonly reason: string | undefined
}

/** The part of Admin that reads dead letters. */
export interface DeadLettersOperation {
  /** The dead letters that have not been redriven: each broker's oldest first, read as they are needed. */
  readonly deadLetters: (
    group: string,
  ) => Stream.Stream<DeadLetter, InvalidNameError | GroupNotFoundError | AdminError<void>>
}

/** A body that cannot be inflated, which may be why it died, is given as it is stored. */
export const toDeadLetter = (stored: StoredMessage, origin: Origin): Effect.Effect<DeadLetter> => {
  const attempt = Math.max(stored.reconsumeTimes, 1)
  return toReceived(stored, origin, attempt).pipe(
    Effect.orElseSucceed(() => receivedAsStored(stored, origin, attempt)),
    Effect.map((message) =>
      Object.assign(message, {
        topic: origin.unwrap(message.systemProperties[Property.RetryTopic] ?? stored.topic),
        reason: message.systemProperties[Property.DeadLetterReason],
      }),
    ),
  )
}

const bufferSize = 32

/** Makes `admin.deadLetters`. */
export const make = Effect.gen(function* () {
  const names = yield* Names.make
  const lookup = yield* GroupLookup.make
  const { forEachPage, waitingAt } = yield* DeadLetters.make

  const list = Effect.fn("Admin.deadLetters")(function* (
    name: string,
    emit: (letter: DeadLetter) => Effect.Effect<boolean>,
  ) {
    const group = yield* names.group(name)
    yield* across(
      `read the dead letters of ${name}`,
      (yield* lookup.find(group)).masters,
      Effect.fnUntraced(function* (address, master) {
        const origin = { brokerName: master.name, unwrap: names.unwrap }
        for (const waiting of yield* waitingAt(address, group)) {
          yield* forEachPage(address, group, waiting, (letters) =>
            Effect.forEach(
              letters.filter((letter) => DeadLetters.isWaiting(waiting, letter)),
              (letter) => Effect.flatMap(toDeadLetter(letter, origin), emit),
            ).pipe(Effect.as(true)),
          )
        }
      }),
      () => undefined,
    )
  })

  const deadLetters: DeadLettersOperation["deadLetters"] = (name) =>
    Stream.callback((queue) => list(name, (letter) => Queue.offer(queue, letter)).pipe(Queue.into(queue)), {
      bufferSize,
    })

  return { deadLetters } satisfies DeadLettersOperation
})
