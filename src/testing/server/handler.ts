import type { Command } from "../../model/Command.ts"
import type { Frame } from "../../protocol/Frame.ts"
import type { Request } from "../../protocol/Request.ts"
import type { Session } from "./session.ts"

/** One request being served. */
export interface Call {
  readonly session: Session
  readonly frame: Frame
  /** Answers later, for a handler that gave nothing. `answer` may throw a `Refusal`, as a handler may. */
  readonly finish: (answer: () => Command | undefined) => void
}

export interface Handler {
  readonly code: number
  readonly run: (call: Call) => Command | undefined
}

/** Related requests. It runs once for each server, so what it closes over is that server's own state. */
export type Family<Server> = (server: Server) => ReadonlyArray<Handler>

/** Thrown by a handler to answer with this code and remark. Anything else thrown is answered with code 1. */
export class Refusal extends Error {
  readonly code: number

  constructor(code: number, remark: string) {
    super(remark)
    this.code = code
  }
}

/** Serves a request. `answer` gives `request.encodeReply(...)`, or nothing to answer later through `call.finish`. */
export const handle = <In, Out>(
  request: Request<In, Out>,
  answer: (input: In, call: Call) => Command | undefined,
): Handler => ({ code: request.code, run: (call) => answer(request.decode(call.frame), call) })
