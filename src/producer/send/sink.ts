import type * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Sink from "effect/Sink"
import type { Message } from "../../model/Message.ts"
import { Roster } from "../../runtime/roster.ts"
import type { RefusedError, SendFailure } from "../errors.ts"
import type { Accepted } from "./asyncBuffer.ts"

/** Sends as fast as the async buffer allows, stops taking messages at the first failure, and ends when all have ended. */
export const makeSink = (
  sendAsync: (message: Message) => Effect.Effect<Accepted, RefusedError>,
): Sink.Sink<void, Message, never, SendFailure> =>
  Sink.suspend(() => {
    const running = new Roster<Accepted>()
    let failure: Cause.Cause<SendFailure> | undefined

    const track = (accepted: Accepted): void => {
      const place = running.add(accepted)
      accepted.fiber.addObserver((exit) => {
        running.remove(place)
        if (Exit.isFailure(exit) && failure === undefined) {
          failure = exit.cause
          accepted.markSeen()
        }
      })
    }
    const stopIfFailed = Effect.suspend(() => (failure === undefined ? Effect.void : Effect.failCause(failure)))
    const settled = Effect.suspend(() => Fiber.awaitAll(running.toArray().map(({ fiber }) => fiber)))

    return Sink.forEach((message: Message) =>
      stopIfFailed.pipe(
        Effect.andThen(sendAsync(message)),
        Effect.map(track),
        Effect.tapError(() => settled),
      ),
    ).pipe(Sink.mapEffect(() => Effect.andThen(settled, stopIfFailed)))
  })
