import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as Command from "../model/Command.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import type { SupervisorService } from "../runtime/supervisor.ts"

/** Answers a request from a broker, or gives undefined to leave it to another handler of that code. */
export type RequestHandler = (command: Command.Command, address: string) => Effect.Effect<Command.Command | undefined>

/** The handlers of the requests that brokers make of this client. */
export interface RequestHandlers {
  readonly serve: (code: number, handler: RequestHandler) => Effect.Effect<void, never, Scope.Scope>
  readonly answer: (command: Command.Command, address: string) => Effect.Effect<Command.Command>
}

const maxRunning = 4096

const refusal = (code: number, remark: string): Command.Command => Command.make({ code, remark })

export const make = (report: SupervisorService["report"]): RequestHandlers => {
  const handlers = new Set<{ readonly code: number; readonly handler: RequestHandler }>()
  let running = 0

  const ask = Effect.fnUntraced(function* (command: Command.Command, address: string) {
    const candidates = [...handlers].filter(({ code }) => code === command.code)
    for (const { handler } of candidates) {
      const reply = yield* handler(command, address)
      if (reply !== undefined) return reply
    }
    return candidates.length === 0
      ? refusal(ResponseCode.NotSupported, `request type ${command.code} not supported`)
      : refusal(ResponseCode.SystemError, "this client has no such group")
  })

  return {
    serve: (code, handler) => {
      const entry = { code, handler }
      return Effect.acquireRelease(
        Effect.sync(() => void handlers.add(entry)),
        () => Effect.sync(() => handlers.delete(entry)),
      )
    },
    answer: (command, address) =>
      Effect.suspend(() => {
        if (running >= maxRunning) return Effect.succeed(refusal(ResponseCode.SystemBusy, "this client is busy"))
        running++
        return ask(command, address).pipe(
          Effect.catchCause((cause) => {
            report(`the answer to request ${command.code}`, cause)
            return Effect.succeed(refusal(ResponseCode.SystemError, "the client could not handle this request"))
          }),
          Effect.ensuring(Effect.sync(() => running--)),
        )
      }),
  }
}
